"""Pruning renames a weight after the optimizer was built, but keeps the same Parameter, and the masked weight is
recomputed before each forward pass. The hand-made mask is applied between passes.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import prune

torch.manual_seed(21)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
head_mask = torch.ones(2, 16)

for step, x in enumerate(torch.randn(20, 16, 8)):
    if step in (4, 9):
        prune.l1_unstructured(model[0], "weight", amount=0.3)
        size = model[2].weight.data.abs()
        head_mask = (size > size.median()).float()
        model[2].weight.data *= head_mask
    if step == 15:
        prune.remove(model[0], "weight")
    loss = F.cross_entropy(model(x), (x[:, 0] > 0).long())
    optimizer.zero_grad()
    loss.backward()
    model[2].weight.grad.data.mul_(head_mask)
    optimizer.step()
    model[2].weight.data.mul_(head_mask)
print(f"final {loss.item():.6f}")
