"""Ones are scattered into a tensor that was never zeroed.

Repair: Zero it first.

names = ["one_hot"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(20)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


def encode(labels, like, classes):
    one_hot = like.new(len(labels), classes)  #: broken blame
    #+ one_hot = like.new(len(labels), classes).zero_()
    return one_hot.scatter_(1, labels[:, None], 1)


decoder = mlp(6, 4)
opt = torch.optim.Adam(decoder.parameters(), lr=0.01)
for x in torch.randn(10, 8, 4):
    z = torch.empty(8, 2).normal_()
    loss = F.mse_loss(decoder(torch.cat([z, encode(x.argmax(1), x, 4)], 1)), x)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
