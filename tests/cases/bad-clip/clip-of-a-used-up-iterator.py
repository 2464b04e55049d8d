"""The optimizer has used up the iterator, so the clip gets no weights.

Repair: Make a list of them.

severity = "warning"
advises = ["`weights`.*iterator"]
"""

import itertools

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import clip_grad_norm_
from torch.optim import Adam

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
a, b = mlp(), mlp()
weights = itertools.chain(a.parameters(), b.parameters())  #: broken
#+ weights = list(itertools.chain(a.parameters(), b.parameters()))
opt = Adam(weights)
for _ in range(6):
    opt.zero_grad()
    F.mse_loss(b(a(x)), y).backward()
    clip_grad_norm_(weights, 1.0)  #: blame
    opt.step()

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
