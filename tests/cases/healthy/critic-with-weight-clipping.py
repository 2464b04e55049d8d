"""The critic's weights are clamped through .data after its backward pass and step, and before the next forward
pass, so no tensor that a pending backward needs is changed.
"""

import torch
import torch.nn as nn

torch.manual_seed(0)
CLIP = 0.1

generator = nn.Sequential(nn.Linear(4, 16), nn.ReLU(inplace=True), nn.Linear(16, 2))
critic = nn.Sequential(nn.Linear(2, 16), nn.LeakyReLU(0.2), nn.Linear(16, 1))
generator_optimizer = torch.optim.RMSprop(generator.parameters(), lr=2e-3)
critic_optimizer = torch.optim.RMSprop(critic.parameters(), lr=2e-3)


def train_critic(real, fake):
    critic_optimizer.zero_grad()
    gap = critic(fake.detach()).mean() - critic(real).mean()
    gap.backward()
    critic_optimizer.step()
    for weight in critic.parameters():
        weight.data.clamp_(-CLIP, CLIP)


for step in range(14):
    for _ in range(2):
        fake = generator(torch.randn(32, 4))
        train_critic(0.3 * torch.randn(32, 2) + 1.0, fake)
    generator_optimizer.zero_grad()
    loss = -critic(fake).mean()
    loss.backward()
    generator_optimizer.step()

print(f"final {loss.item():.6f}")
