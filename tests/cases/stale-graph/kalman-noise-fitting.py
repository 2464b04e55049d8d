"""The filter's mean and variance carry one window's graph into the next.

Repair: Detach the filter's state between windows.

error = "Trying to backward through the graph a second time"
names = ["self.mean", "self.var"]
"""

import torch
from filters_broken import Kalman  #: broken
#+ from filters_fixed import Kalman

torch.manual_seed(1)
kf = Kalman()
opt = torch.optim.Adam(kf.parameters(), lr=0.05)
for window in torch.randn(60).cumsum(0).split(10):
    loss = sum(kf(y) for y in window) / len(window)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")


#== filters_broken.py -> filters_fixed.py
import torch
from torch import nn


class Kalman(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_q, self.log_r = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))
        self.mean, self.var, self.ticks = torch.zeros(()), torch.ones(()), 0

    def forward(self, y):
        #+ if self.ticks % 10 == 0:
            #+ self.mean, self.var = self.mean.detach(), self.var.detach()
        self.ticks += 1
        prior = self.var + self.log_q.exp()  #: blame
        spread, miss = prior + self.log_r.exp(), y - self.mean  #: blame
        self.mean = self.mean + prior / spread * miss  #: blame
        self.var = (1 - prior / spread) * prior  #: blame
        return spread.log() + miss**2 / spread
