"""A hand-written normalisation layer updates its running mean from a batch mean that has a graph, so the buffer
links the graphs of all steps.

Repair: Detach the batch mean.

names = ["self.running_mean", "running_mean", "mean"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(12)


class MeanOnlyNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(width))
        self.register_buffer("running_mean", torch.zeros(width))

    def forward(self, x):
        if not self.training:
            return x - self.running_mean + self.bias
        mean = x.mean(0)
        self.running_mean = 0.9 * self.running_mean + 0.1 * mean  #: broken blame
        #+ self.running_mean = 0.9 * self.running_mean + 0.1 * mean.detach()
        return x - mean + self.bias


model = nn.Sequential(nn.Linear(6, 24), MeanOnlyNorm(24), nn.ReLU(), nn.Linear(24, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(35, 16, 6):
    loss = F.cross_entropy(model(x), (x.sum(1) > 0).long())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
