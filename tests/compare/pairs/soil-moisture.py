"""The hand-written RMS norm used eps 1e-5; nn.RMSNorm defaults to float32's machine epsilon, which matters for these
small activations.

stage = "forward"
names = ["norm"]
"""
import numpy as np
import torch
from torch import nn
#-
#-
#- class RootMeanSquare(nn.Module):
    #- def __init__(self, width, eps=1e-5):
        #- super().__init__()
        #- self.weight = nn.Parameter(torch.ones(width))
        #- self.eps = eps
#-
    #- def forward(self, x):
        #- return self.weight * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps)


class Field(nn.Module):
    def __init__(self):
        super().__init__()
        self.probes = nn.Linear(12, 20, bias=False)
        #- self.norm = RootMeanSquare(20)
        self.norm = nn.RMSNorm(20)  #+ blame
        self.readout = nn.Sequential(nn.Softplus(), nn.Linear(20, 3))

    def forward(self, x):
        h = self.probes(x)
        h = self.norm(h)  #: blame
        return self.readout(h)


def survey(seed):
    change = np.random.RandomState(seed).normal(0, 0.04, (36, 12)).astype("float32")
    return torch.tensor(change), torch.tensor(10 * change.reshape(36, 3, 4).sum(2))


torch.manual_seed(14)
field = Field()
opt = torch.optim.NAdam(field.parameters(), lr=2e-3)
for week in range(5):
    readings, depth = survey(week)
    loss = nn.functional.huber_loss(field(readings), depth)
    field.zero_grad()
    loss.backward()
    opt.step()
print("final", loss.item())
