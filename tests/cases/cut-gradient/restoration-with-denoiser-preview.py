"""The pretrained denoiser switches grad mode on to differentiate its potential, then switches it off globally
instead of restoring it. After the first preview, every training forward pass runs without a graph.

Repair: Use a `with torch.enable_grad():` block in the denoiser so the caller's mode comes back.

error = "does not require grad and does not have a grad_fn"
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

from priors_broken import PotentialDenoiser  #: broken
#+ from priors_fixed import PotentialDenoiser

torch.manual_seed(0)
WIDTH = 12


def make_batch(size):
    phase = torch.rand(size, 1) * 6.28
    clean = torch.sin(torch.linspace(0, 6.28, WIDTH) + phase)
    return clean + 0.2 * torch.randn_like(clean), clean


def psnr(estimate, clean):
    return -10 * torch.log10(F.mse_loss(estimate.detach(), clean)).item()


def preview(model, baseline):
    noisy, clean = make_batch(8)
    with torch.no_grad():
        ours = model(noisy)
    print(f"ours {psnr(ours, clean):.2f} baseline {psnr(baseline(noisy), clean):.2f}")


model = nn.Sequential(nn.Linear(WIDTH, 24), nn.ReLU(inplace=True), nn.Linear(24, WIDTH))
baseline = PotentialDenoiser(WIDTH)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for step in range(1, 31):
    noisy, clean = make_batch(16)
    loss = F.mse_loss(model(noisy), clean)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 14 == 0:
        preview(model, baseline)

print(f"final {loss.item():.6f}")


#== priors_broken.py -> priors_fixed.py
import torch
import torch.nn as nn


class PotentialDenoiser(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(width, 16), nn.Softplus(), nn.Linear(16, width))
        self.requires_grad_(False)

    def potential_slope(self, signal):
        signal = signal.detach().requires_grad_()
        torch.set_grad_enabled(True)  #: broken
        energy = 0.5 * (signal - self.net(signal)).pow(2).sum()  #: broken
        (slope,) = torch.autograd.grad(energy, signal)  #: broken
        torch.set_grad_enabled(False)  #: broken blame
        #+ with torch.enable_grad():
            #+ energy = 0.5 * (signal - self.net(signal)).pow(2).sum()
            #+ (slope,) = torch.autograd.grad(energy, signal)
        return slope

    def forward(self, signal, strength=0.1):
        return signal - strength * self.potential_slope(signal)
