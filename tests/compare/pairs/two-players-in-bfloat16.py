"""A GAN under autocast, with a high rate: the generator learns from a discriminator that rounding has already moved."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(105)
gen = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 6))
disc = nn.Sequential(nn.Linear(6, 32), nn.LeakyReLU(0.2), nn.Linear(32, 1))
opt_g, opt_d = (torch.optim.Adam(net.parameters(), lr=0.01, betas=(0.5, 0.999)) for net in (gen, disc))
mixed = False
mixed = True  #+
for real in torch.randn(5, 16, 6):
    with torch.autocast("cpu", enabled=mixed):
        fake = gen(torch.randn(16, 4))
        loss = F.softplus(-disc(real)).mean() + F.softplus(disc(fake.detach())).mean()
    opt_d.zero_grad()
    loss.backward()
    opt_d.step()
    with torch.autocast("cpu", enabled=mixed):
        loss = F.softplus(-disc(fake)).mean()
    opt_g.zero_grad()
    loss.backward()
    opt_g.step()
