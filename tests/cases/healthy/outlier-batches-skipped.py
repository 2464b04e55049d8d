"""Some batches are dropped on purpose: before backward where the loss is not finite, and after it, by clearing the
gradients, where their norm spikes. Neither reaches an update.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(14)
model = nn.Sequential(nn.Linear(4, 12), nn.ReLU(), nn.Linear(12, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
inputs = torch.randn(16, 12, 4)
targets = inputs[..., :1].clone()
targets[[4, 11]] *= 1e4
inputs[7, 0, 0] = float("nan")
skipped = []

for index, (x, y) in enumerate(zip(inputs, targets)):
    loss = F.mse_loss(model(x), y)
    if not torch.isfinite(loss):
        skipped.append(index)
        continue
    loss.backward()
    if nn.utils.clip_grad_norm_(model.parameters(), 1.0) < 100:
        optimizer.step()
    else:
        skipped.append(index)
    optimizer.zero_grad()
print(f"final {loss.item():.6f}")
