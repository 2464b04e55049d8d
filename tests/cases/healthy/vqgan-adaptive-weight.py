"""VQGAN. The quantiser is straight-through, two retained autograd.grad calls measure the adaptive weight, which is
detached, and the discriminator sits out a warm-up. Its gradients from the generator pass are cleared before its
own.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(3)

encoder, codebook = nn.Linear(8, 3), nn.Embedding(12, 3)
decoder = nn.Sequential(nn.Linear(3, 16), nn.SiLU(), nn.Linear(16, 8))
disc = nn.Sequential(nn.Linear(8, 12), nn.LeakyReLU(0.2, True), nn.Linear(12, 1))
opt_ae = torch.optim.Adam([*encoder.parameters(), *decoder.parameters(), codebook.weight], lr=5e-3)
opt_disc = torch.optim.Adam(disc.parameters(), lr=5e-3)
basis = torch.randn(2, 8)

for step in range(50):
    x = torch.randn(24, 2) @ basis
    z = encoder(x)
    z_q = codebook(torch.cdist(z, codebook.weight).argmin(1))
    q_loss = (z_q.detach() - z).pow(2).mean() * 0.25 + (z_q - z.detach()).pow(2).mean()
    recon = decoder(z + (z_q - z).detach())
    nll, g_loss = (x - recon).abs().mean(), -disc(recon).mean()
    nll_grads = torch.autograd.grad(nll, decoder[-1].weight, retain_graph=True)[0]
    g_grads = torch.autograd.grad(g_loss, decoder[-1].weight, retain_graph=True)[0]
    d_weight = torch.clamp(nll_grads.norm() / (g_grads.norm() + 1e-4), 0.0, 1e4).detach()
    disc_factor = 0.0 if step < 25 else 0.5
    loss = nll + d_weight * disc_factor * g_loss + q_loss
    opt_ae.zero_grad()
    loss.backward()
    opt_ae.step()
    d_loss = disc_factor * (F.relu(1 - disc(x)).mean() + F.relu(1 + disc(recon.detach())).mean())
    opt_disc.zero_grad()
    d_loss.backward()
    opt_disc.step()

print(f"final {loss.item():.6f}")
