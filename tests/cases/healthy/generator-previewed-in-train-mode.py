"""A GAN's generator runs under no_grad in train mode, for the critic's step and for a preview, as is usual."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
generator = nn.Sequential(nn.Linear(2, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 1))
critic = nn.Sequential(nn.Linear(1, 16), nn.LeakyReLU(0.2), nn.Dropout(0.1), nn.Linear(16, 1))
opt_g, opt_c = (torch.optim.Adam(net.parameters(), lr=5e-3) for net in (generator, critic))
for step in range(90):
    with torch.no_grad():
        fake = generator(torch.randn(32, 2))
    opt_c.zero_grad()
    (F.softplus(critic(fake)).mean() + F.softplus(-critic(3 + torch.randn(32, 1))).mean()).backward()
    opt_c.step()
    opt_g.zero_grad()
    F.softplus(-critic(generator(torch.randn(32, 2)))).mean().backward()
    opt_g.step()
    if step % 40 == 0:
        with torch.no_grad():
            gap = (generator(torch.randn(200, 2)).sort(0)[0] - (3 + torch.randn(200, 1)).sort(0)[0]).abs().mean()
print(f"final {gap.item():.6f}")
