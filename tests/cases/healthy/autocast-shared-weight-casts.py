"""Autocast caches one bfloat16 copy of each weight, and both micro-batches' passes go through that cast. It saves
nothing, and the cache is dropped before the update.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(7)
model = nn.Sequential(nn.Linear(6, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for batch in torch.randn(10, 2, 8, 6):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        losses = [F.cross_entropy(model(x), (x[:, 0] > 0).long()) / 2 for x in batch]
    for loss in losses:
        loss.backward()
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)
print(f"final {loss.item():.6f}")
