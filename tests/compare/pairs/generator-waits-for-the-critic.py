"""The generator, which steps once in five, gets a loss with the wrong sign.

stage = "gradients"
also_accept = ["forward"]
"""
import torch
from torch import nn

torch.manual_seed(120)
gen, critic = nn.Linear(4, 6), nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 1))
opt_g, opt_c = torch.optim.RMSprop(gen.parameters()), torch.optim.RMSprop(critic.parameters())
for index, real in enumerate(torch.randn(11, 12, 6), 1):
    opt_c.zero_grad()
    (critic(gen(torch.randn(12, 4)).detach()).mean() - critic(real).mean()).backward()
    opt_c.step()
    if index % 5 == 0:
        opt_g.zero_grad()
        #- loss = -critic(gen(torch.randn(12, 4))).mean()
        loss = critic(gen(torch.randn(12, 4))).mean()  #+ blame
        loss.backward()  #: blame
        opt_g.step()
