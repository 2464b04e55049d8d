"""Each optimizer is cleared only after its own step. The generator's backward pass also fills the critic's .grad,
and the next critic update applies that opposing gradient with its own.

Repair: Clear the critic's gradients just before its own backward pass.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(22)
generator = nn.Sequential(nn.Linear(2, 12), nn.ReLU(), nn.Linear(12, 2))
critic = nn.Sequential(nn.Linear(2, 12), nn.ReLU(), nn.Linear(12, 1))
generator_opt = torch.optim.Adam(generator.parameters(), lr=5e-3)
critic_opt = torch.optim.Adam(critic.parameters(), lr=5e-3)

for real in 2 + 0.3 * torch.randn(12, 24, 2):
    fake = generator(torch.randn(24, 2))
    critic_loss = F.softplus(-critic(real)).mean() + F.softplus(critic(fake.detach())).mean()
    #+ critic_opt.zero_grad()
    critic_loss.backward()
    critic_opt.step()
    critic_opt.zero_grad()  #: broken blame

    generator_loss = F.softplus(-critic(fake)).mean()
    generator_loss.backward()  #: blame
    generator_opt.step()
    generator_opt.zero_grad()
print(f"final {generator_loss.item():.6f}")
