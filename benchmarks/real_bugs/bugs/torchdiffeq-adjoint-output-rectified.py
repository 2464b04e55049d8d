"""The adjoint solver saves its solution, and the in-place ReLU after the ODE block overwrites it.

Advice: Build the ReLU that follows the block without inplace=True, or have the block return a clone of its last state.

report = "https://github.com/rtqichen/torchdiffeq/issues/72"
pins = ["torchdiffeq==0.2.5"]
kinds = ["inplace-write"]
error = "modified by an inplace operation"
"""

import torch
from torch import nn

from harness import stand_in

stand_in("scipy")
from torchdiffeq import odeint_adjoint


class Dynamics(nn.Linear):
    def forward(self, time, state):
        return super().forward(state).tanh()


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.dynamics = Dynamics(width, width)

    def forward(self, start):
        return odeint_adjoint(self.dynamics, start, torch.tensor([0.0, 1.0]), rtol=1e-3, atol=1e-3)[-1]


torch.manual_seed(0)
model = nn.Sequential(Block(2), nn.ReLU(inplace=True), nn.Linear(2, 2))  #: blame
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(10):
    points = torch.randn(16, 2)
    logits = model(points)  #: blame
    loss = nn.functional.cross_entropy(logits, (points.norm(dim=1) > 1).long())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
