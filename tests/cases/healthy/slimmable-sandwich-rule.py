"""Slimmable networks with in-place distillation. Gradients of several widths accumulate before one step, the full
width's prediction is a detached teacher, and a private batch norm gets gradients only when its width is drawn.
"""

import random

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(3)
random.seed(3)

WIDTHS = [4, 6, 8, 10, 12, 14, 16, 20]


class Slimmable(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(6, 20, bias=False), nn.Linear(20, 3)
        self.norms = nn.ModuleDict({str(w): nn.BatchNorm1d(w) for w in WIDTHS})

    def forward(self, x, width):
        h = F.relu(self.norms[str(width)](F.linear(x, self.up.weight[:width])), inplace=True)
        return F.linear(h, self.down.weight[:, :width], self.down.bias)


model = Slimmable()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, nesterov=True)
for step in range(60):
    x = torch.randn(24, 6)
    optimizer.zero_grad()
    output = model(x, WIDTHS[-1])
    loss = F.cross_entropy(output, x[:, :3].argmax(1))
    loss.backward()
    soft_target = output.softmax(1)
    for width in (WIDTHS[0], random.choice(WIDTHS[1:-1])):
        F.cross_entropy(model(x, width), soft_target.detach()).backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
