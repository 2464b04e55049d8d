"""The cached segment is deliberately detached and bounded.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(4)
embed, attend, out = nn.Embedding(9, 8), nn.MultiheadAttention(8, 2), nn.Linear(8, 9)
opt = torch.optim.Adam([*embed.parameters(), *attend.parameters(), *out.parameters()])
memory = torch.empty(0)
for ids in torch.randint(9, (15, 5, 2)):
    h = embed(ids[:-1])
    context = torch.cat([memory, h])
    mask = torch.full((4, len(context)), -math.inf).triu(len(context) - 3)
    loss = F.cross_entropy(out(attend(h, context, context, attn_mask=mask)[0]).flatten(0, 1), ids[1:].flatten())
    with torch.no_grad():
        memory = context[-6:].detach()
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
