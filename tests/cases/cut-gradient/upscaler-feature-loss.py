"""The feature loss runs both images through the frozen network under no_grad, so it is a constant and only the
pixel loss trains the upscaler.

Repair: Keep only the reference image's features under no_grad.

names = ["made", "output", "upscaled", "perceptual"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


class FeatureLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU())
        self.trunk.eval().requires_grad_(False)

    def forward(self, output, reference):
        with torch.no_grad():  #: blame
            wanted = self.trunk(reference)
            made = self.trunk(output)  #: broken blame
        #+ made = self.trunk(output)
        return F.mse_loss(made, wanted)


class Experiment:
    def __init__(self):
        self.net = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1), nn.PReLU(), nn.Conv2d(8, 12, 3, padding=1), nn.PixelShuffle(2)
        )
        self.feature_loss = FeatureLoss()
        self.optimizer = torch.optim.Adam(self.net.parameters(), lr=5e-3)

    def train_step(self, sharp):
        upscaled = self.net(F.avg_pool2d(sharp, 2))
        pixel = F.l1_loss(upscaled, sharp)
        perceptual = self.feature_loss(upscaled, sharp)
        loss = pixel + 20 * perceptual
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"loss": loss.item(), "pixel": pixel.item(), "perceptual": perceptual.item()}


torch.manual_seed(31)
experiment = Experiment()
for photos in torch.rand(8, 4, 3, 12, 12):
    log = experiment.train_step(photos)
print(f"final {log['loss']:.6f}")
