"""StyleGAN2's lazy R1 and path-length regularisation. Each network is frozen during the other's turn, regularisers
take their own extra steps, a zero-weighted term touches unused outputs, and the running path length is detached.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(2)

mapping = nn.Sequential(nn.Linear(4, 8), nn.LeakyReLU(0.2))
synthesis = nn.Sequential(nn.Linear(8, 16), nn.LeakyReLU(0.2), nn.Linear(16, 3))
G = nn.Sequential(mapping, synthesis)
D = nn.Sequential(nn.Linear(3, 16), nn.LeakyReLU(0.2), nn.Linear(16, 1))
g_optim = torch.optim.Adam(G.parameters(), lr=2e-3, betas=(0.0, 0.99))
d_optim = torch.optim.Adam(D.parameters(), lr=2e-3, betas=(0.0, 0.99))
mean_path, loss_dict = 0, {}

for i in range(32):
    real = torch.randn(16, 3) * 0.4 + 1
    G.requires_grad_(False)
    D.requires_grad_(True)
    loss_dict["d"] = F.softplus(-D(real)).mean() + F.softplus(D(G(torch.randn(16, 4)))).mean()
    D.zero_grad()
    loss_dict["d"].backward()
    d_optim.step()
    if i % 8 == 0:
        real.requires_grad = True
        real_pred = D(real)
        (slope,) = torch.autograd.grad(real_pred.sum(), real, create_graph=True)
        loss_dict["r1"] = slope.pow(2).sum(1).mean()
        D.zero_grad()
        (0.5 * 8 * loss_dict["r1"] + 0 * real_pred[0]).backward()
        d_optim.step()
    G.requires_grad_(True)
    D.requires_grad_(False)
    loss = F.softplus(-D(G(torch.randn(16, 4)))).mean()
    G.zero_grad()
    loss.backward()
    g_optim.step()
    if i % 4 == 0:
        latents = mapping(torch.randn(8, 4))
        fake = synthesis(latents)
        (slope,) = torch.autograd.grad((fake * torch.randn_like(fake)).sum(), latents, create_graph=True)
        lengths = slope.pow(2).sum(1).sqrt()
        path_mean = mean_path + 0.01 * (lengths.mean() - mean_path)
        loss_dict["path"] = (lengths - path_mean).pow(2).mean()
        mean_path = path_mean.detach()
        G.zero_grad()
        (2 * 4 * loss_dict["path"] + 0 * fake[0, 0]).backward()
        g_optim.step()

print(f"final {loss.item():.6f}")
