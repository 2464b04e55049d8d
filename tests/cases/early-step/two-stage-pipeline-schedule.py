"""A pipelined schedule starts the next batch's forward pass before the current batch's update, so the batch in
flight has saved weights that the update overwrites.

Repair: Start each batch's forward pass after the update before it.

error = "modified by an inplace operation"
names = ['stages["back"]', 'stages["front"]', "stages", "back", "front"]
"""

from collections import deque

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(28)
stages = nn.ModuleDict({"front": nn.Linear(5, 10), "back": nn.Linear(10, 1)})
optimizer = torch.optim.Adagrad(stages.parameters(), lr=0.1)
in_flight = deque()


def launch(x):
    output = stages["back"](stages["front"](x).relu())
    in_flight.append(F.mse_loss(output, x.sum(1, keepdim=True)))


def retire():
    loss = in_flight.popleft()
    loss.backward()
    optimizer.step()  #: blame
    optimizer.zero_grad()
    return loss.item()


batches = torch.randn(8, 10, 5)
launch(batches[0])
for batch in batches[1:]:
    #+ retire()
    launch(batch)
    retire()  #: broken
print(f"final {retire():.6f}")
