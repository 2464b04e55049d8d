r"""The second optimizer's gradients are cleared in every step, but it is never stepped.

Repair: Step it too.

severity = "warning"
advises = ['`second\.step\(\)`']
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import Adam

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def train(opt, loss, steps=30, after=lambda: None):
    for _ in range(steps):
        opt.zero_grad()
        loss().backward()
        opt.step()
        after()


x, y = torch.randn(16, 4), torch.randn(16, 4)
a, b = mlp(), mlp()
first = Adam(a.parameters())
second = Adam(b.parameters())  #: blame
train(first, lambda: F.mse_loss(b(a(x)), y), after=second.zero_grad)  #: broken
#+ train(first, lambda: F.mse_loss(b(a(x)), y), after=lambda: (second.step(), second.zero_grad()))
print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
