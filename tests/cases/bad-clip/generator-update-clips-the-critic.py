"""The clip before the generator's update is given the critic, whose gradients are then cleared.

Repair: Clip the generator.

severity = "warning"
advises = ['`maker\.weight`']
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
maker, critic = nn.Linear(2, 3), nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
maker_opt, critic_opt = torch.optim.SGD(maker.parameters(), 0.05), torch.optim.SGD(critic.parameters(), 0.05)
for real in torch.randn(6, 8, 3):
    fake = maker(torch.randn(8, 2))
    critic_opt.zero_grad()
    (F.softplus(critic(fake.detach())) + F.softplus(-critic(real))).mean().backward()
    nn.utils.clip_grad_norm_(critic.parameters(), 0.1)
    critic_opt.step()
    critic.requires_grad_(True)
    #| critic.zero_grad()
    #| critic.requires_grad_(False).zero_grad()

    maker_opt.zero_grad()
    loss = F.softplus(-critic(fake)).mean()
    loss.backward()
    critic.requires_grad_(True)
    nn.utils.clip_grad_norm_(critic.parameters(), 0.1)  #: broken blame
    #| nn.utils.clip_grad_value_(critic.parameters(), 0.1)
    #| nn.utils.clip_grad_norm_(critic.parameters(), 0.1)
    #+ nn.utils.clip_grad_norm_(maker.parameters(), 0.1)
    maker_opt.step()
print(f"final {loss.item():.6f}")
