"""The denoiser output goes into the scorer with its graph attached, so score_loss reaches into the denoiser graph
that pixel_loss.backward() already used. retain_graph=True keeps that graph, but denoiser_opt.step() has changed its
weights.

Repair: Pass restored.detach() to the scorer and drop retain_graph=True.

error = "modified by an inplace operation"
names = ["restored"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(inplace=True), nn.Conv2d(8, 3, 3, padding=1))

    def forward(self, image):
        return self.layers(image)


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, padding=1)
        self.pool = nn.MaxPool2d(2)
        self.head = nn.Linear(4 * 4 * 4, 1)

    def forward(self, image):
        maps = self.pool(self.conv(image))
        return self.head(F.relu(maps.flatten(1)))


denoiser, scorer = Denoiser(), Scorer()
denoiser_opt = torch.optim.Adam(denoiser.parameters(), lr=1e-2)
scorer_opt = torch.optim.Adam(scorer.parameters(), lr=1e-2)

for step in range(6):
    clean = torch.rand(4, 3, 8, 8)
    noisy = clean + 0.2 * torch.randn_like(clean)

    restored = denoiser(noisy)
    pixel_loss = F.mse_loss(restored, clean)
    denoiser_opt.zero_grad()
    pixel_loss.backward(retain_graph=True)  #: broken
    #+ pixel_loss.backward()
    denoiser_opt.step()

    quality = (restored.detach() - clean).abs().mean(dim=(1, 2, 3))
    estimate = scorer(restored).squeeze(1)  #: broken blame
    #+ estimate = scorer(restored.detach()).squeeze(1)
    score_loss = F.mse_loss(estimate, quality)
    scorer_opt.zero_grad()
    score_loss.backward(retain_graph=True)  #: broken
    #+ score_loss.backward()
    scorer_opt.step()

print(f"final {score_loss.item():.6f}")
