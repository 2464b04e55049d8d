"""Greedy tokens are fed back as data; every step's logits are in the loss, and the history window is bounded.

notes = ["graph-leak"]
"""

from collections import deque

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(37)
embed, cell, out = nn.Embedding(7, 5), nn.GRUCell(5, 8), nn.Linear(8, 7)
opt, recent = torch.optim.Adam([*embed.parameters(), *cell.parameters(), *out.parameters()]), deque(maxlen=10)
for it, target in enumerate(torch.randint(7, (40, 3, 4))):
    token, h, loss = torch.zeros(4, dtype=torch.long), None, 0
    for wanted in target:
        h = cell(embed(token), h)
        logits = out(h)
        loss += F.cross_entropy(logits, wanted)
        token = wanted if it % 2 else logits.topk(1)[1].squeeze(1).detach()
    opt.zero_grad()
    loss.backward()
    opt.step()
    recent.append(loss)

print(f"final {loss.item():.6f}")
