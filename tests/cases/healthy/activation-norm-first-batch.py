"""Empty parameters are filled from the first batch before they are read.
"""

import torch
from torch import nn

torch.manual_seed(20)


class ActNorm(nn.Module):
    def __init__(self, n):
        super().__init__()
        self.loc, self.scale, self.ready = nn.Parameter(torch.empty(n)), nn.Parameter(torch.empty(n)), False

    def forward(self, x):
        if not self.ready:
            self.loc.data.copy_(-x.mean(0))
            self.scale.data = 1 / x.std(0).detach()
            self.ready = True
        return self.scale * (x + self.loc)


flow = nn.Sequential(nn.Linear(3, 3), ActNorm(3))
opt = torch.optim.Adam(flow.parameters())
for x in torch.randn(12, 16, 3):
    loss = 0.5 * flow(x).square().sum(1).mean() - flow[1].scale.abs().log().sum() - flow[0].weight.slogdet()[1]
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
