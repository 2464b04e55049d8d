"""The mask is computed from a weight once and cached, so the second step uses its freed graph.

Repair: Compute it in every forward pass.

error = "Trying to backward through the graph a second time"
remedy = "Recompute"
advises = ["cache"]
never_says = ["carry the values|detach it as"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def sgd(*models):
    return torch.optim.SGD([weight for model in models for weight in model.parameters()], 0.1)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x, y = torch.randn(6, 4), torch.randn(6, 4)


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.scores, self.memo = nn.Parameter(torch.zeros(4)), []

    def forward(self, rows):
        if not self.memo:  #: broken
            self.memo.append(self.scores.sigmoid())  #: broken blame
        return rows * self.memo[0]  #: broken
        #+ return rows * self.scores.sigmoid()


net = Masked()
optimizer = sgd(net)
for _ in range(3):
    update(optimizer, F.mse_loss(net(x), y))

print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
