"""The critic's gradients are cleared after its step, but the encoder's later backward fills them again, so each
critic update also holds the gradient of the fooling loss.

Repair: Clear the critic's gradients just before its own backward.

names = ["critic", "critic_opt", "fooling"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


def update(optimizer, loss):
    #+ optimizer.zero_grad()
    loss.backward()  #: blame
    optimizer.step()
    optimizer.zero_grad()  #: broken blame


torch.manual_seed(46)
encoder = nn.Sequential(nn.Linear(10, 16), nn.ReLU(), nn.Linear(16, 2))
decoder = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 10))
critic = nn.Sequential(nn.Linear(2, 16), nn.LeakyReLU(0.2), nn.Linear(16, 1))
auto_opt = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=5e-3)
critic_opt = torch.optim.Adam(critic.parameters(), lr=5e-3)
mixing = torch.randn(2, 10)

for step in range(12):
    cells = torch.tanh(torch.randn(24, 2) @ mixing)
    code = encoder(cells)

    prior = torch.randn_like(code)
    telling = F.softplus(-critic(prior)).mean() + F.softplus(critic(code.detach())).mean()
    update(critic_opt, telling)

    fooling = F.softplus(-critic(code)).mean()
    loss = F.mse_loss(decoder(code), cells) + 0.5 * fooling
    update(auto_opt, loss)  #: blame

print(f"final {loss.item():.6f}")
