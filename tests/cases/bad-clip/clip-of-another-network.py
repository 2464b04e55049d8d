r"""The clip is given the weights of a network that is not trained.

Repair: Give it the trained ones.

severity = "warning"
advises = ['`model\.0\.weight`']
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import clip_grad_norm_
from torch.optim import SGD

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
other = mlp()
model = mlp()
opt = SGD(model.parameters(), 0.05)
for step in range(12):
    opt.zero_grad()
    F.mse_loss(model(x), y).backward()
    clip_grad_norm_(other.parameters(), 1.0)  #: broken blame
    #+ clip_grad_norm_(model.parameters(), 1.0)
    opt.step()

print(f"final {sum(p.norm().item() for p in [*other.parameters(), *model.parameters()]):.6f}")
