"""The critic's wrapper rewraps its input, so the penalty's gradient has no path to the interpolates.

Repair: Do not rewrap the input.

error = "not have been used in the graph"
names = ["mixed", "x"]
"""

import torch
from torch import nn
from torch.autograd import Variable

torch.manual_seed(33)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.main = mlp(4, 1)

    def forward(self, x):
        x = Variable(x.data.view(len(x), -1))  #: broken blame
        #+ x = x.view(len(x), -1)
        return self.main(x)


def penalty(critic, real, fake):
    mixed = Variable(torch.lerp(real, fake, torch.rand(len(real), 1, 1)), requires_grad=True)
    (slope,) = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
    return (slope.flatten(1).norm(dim=1) - 1).pow(2).mean()


critic = Critic()
opt = torch.optim.Adam(critic.parameters())
for real, fake in torch.randn(5, 2, 8, 2, 2):
    loss = critic(fake).mean() - critic(real).mean() + 10 * penalty(critic, real, fake)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
