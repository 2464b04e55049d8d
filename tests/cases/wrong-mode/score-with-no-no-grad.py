"""The scoring method sets eval mode, and the next epoch keeps it.

Repair: Call train() in each epoch.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
class T:
    def __init__(self):
        self.m = nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Dropout(0.4), nn.Linear(32, 1))
        self.o = torch.optim.Adam(self.m.parameters(), lr=0.01)
    def fit(self, x):
        #+ self.m.train()
        for r in x.split(16):
            self.o.zero_grad()
            F.mse_loss(self.m(r), r[:, :1]).backward()
            self.o.step()
    def score(self, x):
        self.m.eval()  #: blame
        return F.mse_loss(self.m(x), x[:, :1]).item()
t = T()
X = torch.randn(1000, 6)
for e in range(3):
    t.fit(X)
    s = t.score(X)
print(f"final {s:.6f}")
