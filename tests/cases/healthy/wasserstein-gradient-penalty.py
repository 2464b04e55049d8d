"""The interpolates are a fresh leaf on purpose, and the penalty is differentiated through with create_graph. The
critic's last bias rightly gets a zero gradient, and what the generator's pass leaves in the critic is cleared
before its next update.
"""

import torch
from torch import nn

torch.manual_seed(37)
generator = nn.Sequential(nn.Linear(3, 12), nn.ReLU(), nn.Linear(12, 2))
critic = nn.Sequential(nn.Linear(2, 12), nn.LeakyReLU(0.2, inplace=True), nn.Linear(12, 1))
generator_opt = torch.optim.Adam(generator.parameters(), lr=1e-3, betas=(0.0, 0.9))
critic_opt = torch.optim.Adam(critic.parameters(), lr=1e-3, betas=(0.0, 0.9))


def gradient_penalty(real, fake):
    share = torch.empty(len(real), 1).uniform_()
    mixed = (share * real.data + (1 - share) * fake.data).requires_grad_()
    scores = critic(mixed)
    (slope,) = torch.autograd.grad(scores, mixed, torch.ones_like(scores), create_graph=True, retain_graph=True)
    return (slope.norm(2, dim=1) - 1).square().mean()


for step in range(8):
    for _ in range(3):
        real, fake = torch.randn(16, 2) + 2, generator(torch.randn(16, 3))
        critic.zero_grad()
        (-critic(real).mean()).backward()
        critic(fake.detach()).mean().backward()
        (10 * gradient_penalty(real, fake)).backward()
        critic_opt.step()
    generator.zero_grad()
    loss = -critic(generator(torch.randn(16, 3))).mean()
    loss.backward()
    generator_opt.step()
print(f"final {loss.item():.6f}")
