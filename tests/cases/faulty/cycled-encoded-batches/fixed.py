import itertools

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(6)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


encoder, head = mlp(6, 4), nn.Linear(4, 1)


def encoded(batches):
    for x in batches:
        yield encoder(x), x.sum(1, keepdim=True)


raw = torch.randn(5, 8, 6)
stream = encoded(itertools.cycle(raw))
opt = torch.optim.Adam([*encoder.parameters(), *head.parameters()], lr=0.01)
for step in range(12):
    codes, target = next(stream)
    loss = F.mse_loss(head(codes), target)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
