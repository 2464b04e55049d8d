r"""The gradient that `backward` is given has another shape than the output.

Repair: Use `ones_like`.

error = "Mismatch in shape"
says = ['ones_like\(out\)']
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(6, 4)
out = mlp()(x)
out.backward(torch.ones(6))  #: broken blame
#+ out.backward(torch.ones_like(out))
print(f"final {out.sum().item():.6f}")
