"""Each task's gradient is copied out before zero_grad clears it, and the projected sum is assigned to .grad by
hand. The shared graph is retained with no update in between.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(49)
model = nn.Sequential(nn.Linear(5, 12), nn.Tanh(), nn.Linear(12, 2))
params = list(model.parameters())
optimizer = torch.optim.Adam(params, lr=1e-2)


def flat_gradient(loss):
    optimizer.zero_grad()
    loss.backward(retain_graph=True)
    return torch.cat([p.grad.flatten() for p in params])


def without_conflict(mine, other):
    return mine - (mine @ other).clamp(max=0) * other / (other @ other)


for x in torch.randn(12, 16, 5):
    output = model(x)
    losses = [F.mse_loss(output[:, 0], x[:, 0]), F.l1_loss(output[:, 1], -x[:, 0].abs())]
    first, second = map(flat_gradient, losses)
    merged = without_conflict(first, second) + without_conflict(second, first)
    optimizer.zero_grad()
    for p, piece in zip(params, merged.split([p.numel() for p in params])):
        p.grad = piece.view_as(p)
    optimizer.step()
print(f"final {sum(losses).item():.6f}")
