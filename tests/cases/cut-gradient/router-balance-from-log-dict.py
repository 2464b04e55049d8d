"""The auxiliary loss is read from the logging dict, where it is already a Python number.

Repair: Keep the tensor for the loss.

names = ["balance", 'stats["balance"]', "stats"]
"""

import torch
import torch.nn.functional as F
from experts_broken import Mixture  #: broken
#+ from experts_fixed import Mixture

torch.manual_seed(7)
model = Mixture()
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for x in torch.randn(20, 12, 4):
    out, stats = model(x)
    loss = F.mse_loss(out, x.sin()) + 0.5 * stats["balance"]  #: blame
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")


#== experts_broken.py -> experts_fixed.py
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
        stats = {"balance": balance.item(), "peak": gates.max().item()}  #: broken blame
        #+ stats = {"balance": balance, "peak": gates.max().item()}
        return out, stats
