"""The teacher is in the optimizer and never gets a gradient. It follows the student by a moving average, which is
assigned to `.data`.
"""

import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


class Bootstrap(nn.Module):
    def __init__(self):
        super().__init__()
        self.student = mlp(4, 4)
        self.teacher = copy.deepcopy(self.student)
        self.predictor = mlp(4, 4)

    def forward(self, x):
        with torch.no_grad():
            t = self.teacher(x)
        return F.mse_loss(self.predictor(self.student(x + 0.1)), t)


model = Bootstrap()
opt = torch.optim.Adam(model.parameters())
for i in range(10):
    opt.zero_grad()
    model(torch.randn(5, 4)).backward()
    opt.step()
    for a, b in zip(model.teacher.parameters(), model.student.parameters()):
        a.data = 0.9 * a.data + 0.1 * b.data

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
