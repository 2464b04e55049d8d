"""A decorator records every result of the held-out check, each with a graph that is never backpropagated.

Repair: Record numbers.

names = ["history", "result", "wrapper.history"]
"""

import functools

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(25)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


def recorded(fn):
    history = []

    @functools.wraps(fn)
    def wrapper(*args):
        result = fn(*args)
        history.append(result.cpu())  #: broken blame
        #+ history.append(result.item())
        return result

    wrapper.history = history
    return wrapper


@recorded
def held_out_error(model, x):
    return F.l1_loss(model(x), x[:, :1])


model, held_out = mlp(8, 1, 64), torch.randn(256, 8)
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for x in torch.randn(60, 8, 8):
    loss = F.mse_loss(model(x), x[:, :1])
    opt.zero_grad()
    loss.backward()
    opt.step()
    held_out_error(model, held_out)  #: blame

print(f"final {loss.item():.6f}")
