"""The list holds one small graph per ensemble member, not one per batch, and is rebuilt at every step. Memory is
level. no_grad would save a little, but nothing leaks.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
inputs = torch.randn(160, 5)
targets = inputs.sin().sum(dim=1, keepdim=True)
far_away = 3 * torch.randn(10, 5)
members = nn.ModuleList(nn.Sequential(nn.Linear(5, 12), nn.Tanh(), nn.Linear(12, 1)) for _ in range(10))
optimizer = torch.optim.Adam(members.parameters(), lr=1e-2)

for x, y in zip(inputs.split(8), targets.split(8)):
    guesses = [member(far_away) for member in members]
    loss = torch.stack([F.mse_loss(member(x), y) for member in members]).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    disagreement = torch.cat(guesses, dim=1).var(dim=1).mean().item()
print(f"disagreement {disagreement:.4f}")
print(f"final {loss.item():.6f}")
