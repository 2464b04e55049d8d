"""Minus infinity forbids transitions, and every state stays reachable.
"""

import math

import torch
from torch import nn

torch.manual_seed(23)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


emit, moves = mlp(3, 3), nn.Parameter(torch.zeros(3, 3))
forbidden = torch.tensor([[0, 0, 1], [0, 0, 0], [1, 0, 0]]).bool()
opt = torch.optim.Adam([*emit.parameters(), moves], lr=0.02)
for words in torch.randn(12, 5, 3):
    scores, trans = emit(words), moves.masked_fill(forbidden, -math.inf)
    alpha = scores[0] + torch.tensor([1.0, 1.0, 0.0]).log()
    for row in scores[1:]:
        alpha = (alpha[:, None] + trans).logsumexp(0) + row
    loss = alpha.logsumexp(0) - scores[:, 1].sum() - 4 * trans[1, 1]
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
