"""Matching is discrete and done on detached costs; the loss is recomputed on the matched pairs.
"""

import itertools

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(2)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


model = mlp(4, 6)
opt = torch.optim.AdamW(model.parameters(), lr=0.01)


def match(boxes, truth):
    cost = torch.cdist(boxes, truth, p=1).detach().cpu().numpy()
    best = min(itertools.permutations(range(3)), key=lambda order: cost[list(order), np.arange(3)].sum())
    return torch.as_tensor(best)


for x in torch.randn(20, 4):
    boxes, truth = model(x).view(3, 2).sigmoid(), torch.rand(3, 2)
    loss = F.l1_loss(boxes[match(boxes, truth)], truth)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
