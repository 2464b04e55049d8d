"""A hook is registered on a tensor that was made under `no_grad`.

Repair: Register it only if the tensor requires a gradient.

error = "cannot register a hook"
says = ["if features.requires_grad"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(6, 4)
with torch.no_grad():
    features = mlp()(x)
    features.register_hook(print)  #: broken blame
    #+ if features.requires_grad:
        #+ features.register_hook(print)

print(f"final {features.sum().item():.6f}")
