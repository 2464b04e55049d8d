"""Each layer has its own objective and passes on detached outputs.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(30)


class Layer(nn.Linear):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.opt = torch.optim.Adam(self.parameters(), lr=0.03)

    def forward(self, x):
        return super().forward(x / (x.norm(2, 1, keepdim=True) + 1e-4)).relu()

    def fit(self, good, bad):
        for _ in range(10):
            loss = F.softplus(torch.cat([1 - self(good).pow(2).mean(1), self(bad).pow(2).mean(1) - 1])).mean()
            self.opt.zero_grad()
            loss.backward()
            self.opt.step()
        return self(good).detach(), self(bad).detach(), loss


good, bad = torch.randn(12, 4) + 1, torch.randn(12, 4)
for layer in [Layer(4, 8), Layer(8, 8)]:
    good, bad, loss = layer.fit(good, bad)

print(f"final {loss.item():.6f}")
