"""A reentrant checkpoint does not support `torch.autograd.grad`.

Repair: Pass `use_reentrant=False`.

error = "incompatible with .grad()"
says = ["use_reentrant=False"]
"""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(6, 4)
rows = x.requires_grad_()
out = checkpoint(mlp(), rows, use_reentrant=True)  #: broken blame
#+ out = checkpoint(mlp(), rows, use_reentrant=False)
torch.autograd.grad(out.sum(), rows)
print(f"final {out.sum().item():.6f}")
