from torch import nn


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(4, 3)
        self.experts = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))

    def forward(self, x):
        gates = self.router(x).softmax(-1)
        balance = 3 * gates.mean(0).square().sum()
        out = sum(gates[:, i, None] * expert(x) for i, expert in enumerate(self.experts))
        stats = {"balance": balance.item(), "peak": gates.max().item()}
        return out, stats
