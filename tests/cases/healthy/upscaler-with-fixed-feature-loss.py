"""The feature network is a fixed yardstick: it is in eval mode and in no optimizer, though nobody turned off
requires_grad, so it collects gradients that are never used. The upscaler's first layer is held by a learning rate
of 0 for the first 15 steps, on purpose.

notes = ["lost-update"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


class FeatureLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 6, 3), nn.ReLU(), nn.Conv2d(6, 6, 3)).eval()

    def forward(self, made, real):
        return F.l1_loss(self.features(made), self.features(real).detach())


torch.manual_seed(4)
upscaler = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 4, 3, padding=1), nn.PixelShuffle(2))
feature_loss = FeatureLoss()
optimizer = torch.optim.Adam([{"params": upscaler[0].parameters()}, {"params": upscaler[2].parameters()}], lr=1e-2)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, [lambda n: float(n >= 15), lambda n: min(1.0, n / 4)])
for _ in range(40):
    real = F.interpolate(torch.randn(8, 1, 3, 3), size=12, mode="bilinear")
    made = upscaler(F.avg_pool2d(real, 2))
    loss = F.mse_loss(made, real) + 0.5 * feature_loss(made, real)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
print(f"final {loss.item():.6f}")
