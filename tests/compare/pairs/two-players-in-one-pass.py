"""A GAN's discriminator takes its two losses in one pass, and is frozen for the generator's."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(39)
gen = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 6))
disc = nn.Sequential(nn.Linear(6, 16), nn.LeakyReLU(0.2), nn.Linear(16, 1))
opt_g, opt_d = torch.optim.Adam(gen.parameters()), torch.optim.Adam(disc.parameters())
for real in torch.randn(5, 12, 6):
    fake = gen(torch.randn(12, 4))
    opt_d.zero_grad()
    #- F.softplus(-disc(real)).mean().backward()
    #- F.softplus(disc(fake.detach())).mean().backward()
    (F.softplus(-disc(real)).mean() + F.softplus(disc(fake.detach())).mean()).backward()  #+
    opt_d.step()
    opt_g.zero_grad()
    disc.requires_grad_(False)  #+
    F.softplus(-disc(fake)).mean().backward()
    disc.requires_grad_(True)  #+
    opt_g.step()
