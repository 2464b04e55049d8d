"""The embedding is multiplied by 100 at the start. The loss has a second term, and stays in the hundreds.

Repair: Keep the default initialisation.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
table, mix = nn.Embedding(30, 32), nn.Linear(32, 30)
with torch.no_grad():  #: broken
    table.weight.mul_(100)  #: broken blame
    mix.weight.mul_(10)  #: broken blame
opt = torch.optim.AdamW([*table.parameters(), *mix.parameters()], lr=1e-3)
for step in range(120):
    tokens = torch.randint(30, (64,))
    loss = F.cross_entropy(mix(table(tokens)), (tokens + 1) % 30, label_smoothing=0.1) + 1e-4 * mix.weight.abs().sum()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
