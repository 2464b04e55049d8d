"""The critic is frozen for the generator's turn and never thawed.

Repair: Thaw it before its own turn.

error = "does not require grad and does not have a grad_fn"
names = ["critic", "p"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(28)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


def set_trainable(net, flag):
    for p in net.parameters():
        p.requires_grad = flag  #: blame


generator, critic = mlp(2, 3), mlp(3, 1)
g_opt, c_opt = torch.optim.Adam(generator.parameters()), torch.optim.Adam(critic.parameters())
for real in torch.randn(5, 8, 3):
    fake = generator(torch.randn(8, 2))
    #+ set_trainable(critic, True)
    critic_loss = F.softplus(critic(fake.detach())).mean() + F.softplus(-critic(real)).mean()
    c_opt.zero_grad()
    critic_loss.backward()
    c_opt.step()
    set_trainable(critic, False)  #: blame
    loss = F.softplus(-critic(fake)).mean()
    g_opt.zero_grad()
    loss.backward()
    g_opt.step()

print(f"final {loss.item():.6f}")
