"""Two optimizers' step methods run over the same gradients, but only the inner one applies them. The outer one
interpolates the weights through .data after the pass.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(41)


class Lookahead(torch.optim.Optimizer):
    def __init__(self, inner, period=3):
        super().__init__(inner.param_groups, {})
        self.inner, self.period, self.count = inner, period, 0
        self.slow = {p: p.data.clone() for group in inner.param_groups for p in group["params"]}

    def step(self, closure=None):
        self.inner.step(closure)
        self.count += 1
        if self.count % self.period == 0:
            for fast, slow in self.slow.items():
                slow += 0.5 * (fast.data - slow)
                fast.data.copy_(slow)


model = nn.Sequential(nn.Linear(4, 12), nn.Mish(), nn.Linear(12, 1))
optimizer = Lookahead(torch.optim.Adam(model.parameters(), lr=2e-2))
for x in torch.randn(14, 16, 4):
    optimizer.zero_grad()
    loss = F.mse_loss(model(x), x[:, :1] * x[:, 1:2])
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
