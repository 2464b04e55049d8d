"""One noise tensor is refilled for the second sample while the first sample's graph has it saved.

Repair: Draw fresh noise.

error = "modified by an inplace operation"
names = ["self.noise", "noise"]
"""

import torch
from torch import nn
from torch.autograd import Variable

torch.manual_seed(26)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class Sampler(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = mlp(3, 2)
        self.noise = Variable(torch.FloatTensor(8, 3))

    def forward(self):
        self.noise.normal_(0, 1)  #: broken blame
        #+ self.noise = torch.randn(8, 3)
        return self.net(self.noise)


sampler = Sampler()
opt = torch.optim.Adam(sampler.parameters(), lr=0.01)
for real in torch.randn(6, 8, 2):
    first, second = sampler(), sampler()
    loss = 2 * (first - real).norm(dim=1).mean() - (first - second).norm(dim=1).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
