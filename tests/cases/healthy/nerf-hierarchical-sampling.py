"""NeRF's coarse-to-fine sampling with a truncated exponential. Resampled depths are detached by design and the
coarse network learns from its own loss. The clamp in the backward is Instant-NGP's guard, and the NaN disparity of
an empty ray is only displayed.
"""

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(1)


class TruncExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return torch.exp(x)

    @staticmethod
    def backward(ctx, g):
        return g * torch.exp(ctx.saved_tensors[0].clamp(-15, 15))


def render(net, origins, z):
    raw = net(torch.stack([origins.expand_as(z), z], -1))
    sigma = TruncExp.apply(raw[..., 0]) * (origins.abs() < 0.8)
    alpha = 1 - torch.exp(-sigma * torch.cat([z.diff(dim=1), torch.full_like(origins, 0.1)], 1))
    weights = alpha * torch.cumprod(torch.cat([torch.ones_like(origins), 1 - alpha + 1e-10], 1), 1)[:, :-1]
    disparity = 1 / torch.max(torch.tensor(1e-10), (weights * z).sum(1) / weights.sum(1))
    return (weights * raw[..., 1].sigmoid()).sum(1), weights, disparity


coarse, fine = (nn.Sequential(nn.Linear(2, 16), nn.ReLU(True), nn.Linear(16, 2)) for _ in range(2))
optimizer = torch.optim.Adam([*coarse.parameters(), *fine.parameters()], lr=1e-2)
for step in range(30):
    origins = torch.rand(24, 1) * 2 - 1
    target = (0.64 - origins[:, 0] ** 2).clamp(min=0)
    z = torch.linspace(0.5, 1.5, 8).expand(24, 8)
    rgb0, weights, _ = render(coarse, origins, z)
    pdf = weights[:, :-1] + 1e-5
    cdf = F.pad((pdf / pdf.sum(1, keepdim=True)).cumsum(1), (1, 0))
    u = torch.rand(24, 6)
    above = torch.searchsorted(cdf, u, right=True).clamp(max=7)
    low, high = cdf.gather(1, above - 1), cdf.gather(1, above)
    samples = z.gather(1, above - 1) + (u - low) / (high - low).clamp(min=1e-5) / 7
    rgb, _, disparity = render(fine, origins, torch.cat([z, samples.detach()], 1).sort(1)[0])
    optimizer.zero_grad()
    loss = F.mse_loss(rgb, target) + F.mse_loss(rgb0, target)
    loss.backward()
    optimizer.step()

print(f"mean disparity {np.nanmean(disparity.detach().numpy()):.3f}")
print(f"final {loss.item():.6f}")
