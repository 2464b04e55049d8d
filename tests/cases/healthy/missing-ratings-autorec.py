"""AutoRec on a ratings matrix whose missing entries are NaN. They are replaced at the input and selected out before
any arithmetic with predictions, so no NaN reaches the loss or a gradient. The logged error uses nanmean without a
graph.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(1)

ratings = (3 + torch.randn(48, 2) @ torch.randn(2, 12) * 0.7).clamp(1, 5)
ratings[torch.rand_like(ratings) < 0.5] = float("nan")
ratings[:, 11] = float("nan")
model = nn.Sequential(nn.Linear(12, 8), nn.Sigmoid(), nn.Linear(8, 12))
optimizer = torch.optim.Rprop(model.parameters())
report = []

for epoch in range(60):
    observed = ~ratings.isnan()
    item_mean = ratings.nanmean(0)
    centred = ratings - item_mean
    predicted = model(torch.where(observed, centred, 0.0))
    penalty = sum(p.pow(2).sum() for name, p in model.named_parameters() if "weight" in name)
    loss = F.mse_loss(predicted[observed], centred[observed]) + 1e-3 * penalty
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    report.append((predicted.detach() + item_mean - ratings).pow(2).nanmean().sqrt())

print(f"best rmse {min(report):.4f}")
print(f"final {loss.item():.6f}")
