"""The generator is frozen for the critic's warm-up and never unfrozen, so its optimizer finds no gradient.

Repair: Unfreeze it.

severity = "warning"
names = ["maker"]
says = ["all frozen"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
maker, critic = nn.Linear(2, 3), nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
maker_opt = torch.optim.Adam(maker.parameters(), 0.05)  #: blame
critic_opt = torch.optim.Adam(critic.parameters(), 0.05)
maker.requires_grad_(False)  #: broken shows
for real in torch.randn(12, 8, 3):
    fake = maker(torch.randn(8, 2))
    critic_opt.zero_grad()
    (F.softplus(critic(fake.detach())) + F.softplus(-critic(real))).mean().backward()
    critic_opt.step()

    maker_opt.zero_grad()
    loss = F.softplus(-critic(fake)).mean()
    loss.backward()
    maker_opt.step()
print(f"final {loss.item():.6f}")
