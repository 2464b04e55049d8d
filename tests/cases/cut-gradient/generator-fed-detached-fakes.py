"""The fakes are detached once for the discriminator, and the generator's loss uses the same detached tensor.

Repair: Detach only in the discriminator's loss.

names = ["fake", "generator"]
"""

import torch
from torch import nn

torch.manual_seed(6)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


generator, discriminator = mlp(2, 3), mlp(3, 1)
g_opt, d_opt = torch.optim.Adam(generator.parameters(), lr=0.01), torch.optim.Adam(discriminator.parameters(), lr=0.01)


def train_step(real):
    fake = generator(torch.randn(len(real), 2)).detach()  #: broken blame
    d_loss = (discriminator(real) - 1).square().mean() + discriminator(fake).square().mean()  #: broken
    #+ fake = generator(torch.randn(len(real), 2))
    #+ d_loss = (discriminator(real) - 1).square().mean() + discriminator(fake.detach()).square().mean()
    d_opt.zero_grad()
    d_loss.backward()
    d_opt.step()
    g_loss = (discriminator(fake) - 1).square().mean()
    g_opt.zero_grad()
    g_loss.backward()
    g_opt.step()
    return g_loss


for real in torch.randn(20, 8, 3) + 2:
    loss = train_step(real)

print(f"final {loss.item():.6f}")
