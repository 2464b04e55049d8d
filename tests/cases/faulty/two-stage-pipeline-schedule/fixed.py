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
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


batches = torch.randn(8, 10, 5)
launch(batches[0])
for batch in batches[1:]:
    retire()
    launch(batch)
print(f"final {retire():.6f}")
