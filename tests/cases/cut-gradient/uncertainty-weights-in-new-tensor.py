"""Learned task weights are gathered with torch.tensor, which copies their values only.

Repair: Use torch.stack.

names = ["self.log_vars", "log_vars", "self.a", "self.b"]
"""

import torch
from torch import nn

torch.manual_seed(2)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class Weighted(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))

    def forward(self, losses):
        log_vars = torch.tensor([self.a, self.b])  #: broken blame
        #+ log_vars = torch.stack([self.a, self.b])
        return (losses * (-log_vars).exp() + log_vars).sum()


model, weighted = mlp(4, 2), Weighted()
opt = torch.optim.Adam([{"params": model.parameters()}, {"params": weighted.parameters(), "lr": 0.05}], lr=0.01)
for x in torch.randn(20, 8, 4):
    loss = weighted((model(x) - x[:, :2] * torch.tensor([1.0, 5.0])).square().mean(0))
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
