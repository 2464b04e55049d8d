"""The symmetric matrix is computed once in __init__; its graph saves nothing, so nothing raises, but its value
never follows the updates.

Repair: Compute it in forward.

names = ["self.coupling", "coupling"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(33)


class Ising(nn.Module):
    def __init__(self, n):
        super().__init__()
        self.raw = nn.Parameter(0.1 * torch.randn(n, n))
        self.field = nn.Parameter(torch.zeros(n))
        self.coupling = self.raw + self.raw.t()  #: broken blame

    def forward(self, spins):
        #+ self.coupling = self.raw + self.raw.t()
        return spins @ self.coupling + self.field  #: blame


model = Ising(5)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for spins in torch.randn(20, 12, 5).sign():
    loss = F.mse_loss(model(spins), spins.flip(1))
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
