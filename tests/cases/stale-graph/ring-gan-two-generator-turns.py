"""The generator takes two turns on one batch of fakes. retain_graph=True keeps the generator graph for the second
turn, but the first turn's update has changed its weights.

Repair: Generate fresh fakes for each generator turn and drop retain_graph=True.

error = "modified by an inplace operation"
names = ["fake"]
"""

import math

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(10)
BATCH, NOISE, G_TURNS = 24, 4, 2

G = nn.Sequential(nn.Linear(NOISE, 16), nn.ReLU(), nn.Linear(16, 2))
D = nn.Sequential(nn.Linear(2, 16), nn.LeakyReLU(0.2), nn.Linear(16, 1))
opt_g = torch.optim.Adam(G.parameters(), lr=2e-3, betas=(0.5, 0.999))
opt_d = torch.optim.Adam(D.parameters(), lr=2e-3, betas=(0.5, 0.999))

for it in range(8):
    angle = torch.randint(8, (BATCH,)) * math.pi / 4
    real = torch.stack([angle.cos(), angle.sin()], dim=1) + 0.05 * torch.randn(BATCH, 2)
    z = torch.randn(BATCH, NOISE)
    fake = G(z)  #: blame

    opt_d.zero_grad()
    d_loss = F.softplus(-D(real)).mean() + F.softplus(D(fake.detach())).mean()
    d_loss.backward()
    opt_d.step()

    for _ in range(G_TURNS):
        opt_g.zero_grad()
        g_loss = F.softplus(-D(fake)).mean()  #: broken blame
        g_loss.backward(retain_graph=True)  #: broken
        #+ g_loss = F.softplus(-D(G(z))).mean()
        #+ g_loss.backward()
        opt_g.step()

print(f"final {g_loss.item():.6f}")
