"""The adapter is merged and unmerged through .data only around evaluation; its first factor starts with zero
gradient.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(33)


class Adapted(nn.Linear):
    def __init__(self, n):
        super().__init__(n, n)
        self.requires_grad_(False)
        self.a, self.b = nn.Parameter(self.weight.new_empty(2, n)), nn.Parameter(torch.zeros(n, 2))
        nn.init.kaiming_uniform_(self.a)

    def train(self, mode=True):
        if mode != self.training:
            self.weight.data += (-1 if mode else 1) * (self.b @ self.a)
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + (x @ self.a.t() @ self.b.t() if self.training else 0)


model = Adapted(4)
opt = torch.optim.AdamW(model.parameters(), lr=0.01)
for x in torch.randn(15, 8, 4):
    loss = F.mse_loss(model.train()(x), x)
    opt.zero_grad()
    loss.backward()
    opt.step()
    error = F.mse_loss(model.eval()(x), x).item()

print(f"final {loss.item():.6f}")
