"""The attack's backward passes also fill the model's .grad, which is cleared unused on purpose. The perturbation is
written through .data only between a backward pass and the next forward.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(10)
model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


def attack(x, y, radius=0.2, steps=3):
    delta = torch.empty_like(x).uniform_(-radius, radius).requires_grad_()
    for _ in range(steps):
        F.cross_entropy(model(x + delta), y).backward()
        delta.data = (delta + 0.1 * delta.grad.sign()).clamp(-radius, radius)
        delta.grad.zero_()
    return delta.detach()


for x in torch.randn(10, 16, 6):
    y = (x[:, 0] > 0).long()
    loss = F.cross_entropy(model(x + attack(x, y)), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
