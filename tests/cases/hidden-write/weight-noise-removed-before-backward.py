"""Weight noise is taken off through .data before backward, which then mixes noisy activations with clean weights.

Repair: Backpropagate inside the noisy block.

names = ["p", "model.2.weight", "model"]
"""

from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(28)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


@contextmanager
def noisy(model, sigma):
    noise = [sigma * torch.randn_like(p) for p in model.parameters()]
    for p, n in zip(model.parameters(), noise):
        p.data.add_(n)
    yield
    for p, n in zip(model.parameters(), noise):
        p.data.sub_(n)  #: blame


model = mlp(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for x in torch.randn(15, 8, 4):
    opt.zero_grad()
    with noisy(model, 0.2):  #: blame
        loss = F.mse_loss(model(x), x[:, :1])
    loss.backward()  #: broken
        #+ loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
