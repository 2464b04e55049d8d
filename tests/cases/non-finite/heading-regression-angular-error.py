"""The cosine is capped at 1, which keeps acos finite but not its derivative. When one prediction gets good
enough for the cosine to round to exactly 1, the backward pass produces an infinity and then NaNs.

Repair: Clamp slightly inside the interval.

names = ["cosine", "angle"]
"""

import math

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


def angular_error(predicted, target):
    cosine = (F.normalize(predicted, dim=1) * target).sum(dim=1)
    cosine = torch.minimum(cosine, torch.tensor(1.0))  #: broken blame
    #+ cosine = cosine.clamp(-1.0 + 1e-6, 1.0 - 1e-6)
    angle = torch.acos(cosine)  #: blame
    return angle.mean()


def make_batch(mixing, size):
    heading = 2 * math.pi * torch.rand(size)
    direction = torch.stack([heading.cos(), heading.sin()], dim=1)
    readings = direction @ mixing
    readings += 0.02 * torch.randn_like(readings)
    return readings, direction


mixing = torch.randn(2, 6)
model = nn.Sequential(nn.Linear(6, 24), nn.Tanh(), nn.Linear(24, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for step in range(80):
    readings, direction = make_batch(mixing, 64)
    loss = angular_error(model(readings), direction)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    if step % 20 == 0:
        print(f"step {step} degrees {math.degrees(loss.item()):.2f}")

print(f"final {loss.item():.6f}")
