"""The critic's update can't move under the generator's condition.

Repair: Score the samples again.

error = "modified by an inplace operation"
other_flags = ["--critic-only"]
"""

import sys

import torch
from torch import nn

torch.manual_seed(0)
maker, critic = (
    nn.Linear(2, 3),
    nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)),
)
opt, critic_opt = (
    torch.optim.SGD(maker.parameters(), lr=0.1),
    torch.optim.SGD(critic.parameters(), lr=0.1),
)
every = 1000 if "--critic-only" in sys.argv else 1
for step, real in enumerate(torch.randn(6, 8, 3), 1):
    fake = maker(torch.randn(8, 2))
    score = critic(fake).mean()  #: broken
    loss = critic(fake.detach()).mean() - critic(real).mean()
    critic_opt.zero_grad()
    loss.backward()
    critic_opt.step()  #: blame
    #+ score = critic(fake).mean()
    if step % every == 0:
        opt.zero_grad()
        (-score).backward()
        opt.step()
assert critic_opt.param_groups and critic[0].weight._version > 2
print(f"final {loss.item():.6f}")
