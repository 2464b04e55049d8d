"""The frozen feature network runs under no_grad for the prediction too, so the perceptual term trains nothing.

Repair: Remove no_grad.

names = ["output", "self.features", "perceptual"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class Perceptual(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = mlp(6, 8).requires_grad_(False)

    @torch.no_grad()  #: broken blame
    def forward(self, output, target):  #: blame
        return F.l1_loss(self.features(output), self.features(target))  #: blame


model, perceptual = mlp(6, 6), Perceptual()
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for clean in torch.randn(20, 8, 6):
    output = model(clean + 0.1 * torch.randn_like(clean))
    loss = F.mse_loss(output, clean) + 2 * perceptual(output, clean)  #: blame
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
