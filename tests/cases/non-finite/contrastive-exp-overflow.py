"""Similarities divided by a temperature of 0.01 are exponentiated directly, which overflows float32.

Repair: Use log_softmax.

names = ["weights", "similarity"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(3)
TEMPERATURE = 0.01
tower = nn.Linear(10, 6)
optimizer = torch.optim.Adam(tower.parameters(), lr=1e-3)


def info_nce(left, right):
    similarity = F.normalize(left) @ F.normalize(right).T / TEMPERATURE
    weights = torch.exp(similarity)  #: broken blame
    return -torch.log(weights.diagonal() / weights.sum(1)).mean()  #: broken
    #+ return -similarity.log_softmax(1).diagonal().mean()


for x in torch.randn(6, 16, 10):
    loss = info_nce(tower(x), tower(x + 0.5 * torch.randn_like(x)))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
