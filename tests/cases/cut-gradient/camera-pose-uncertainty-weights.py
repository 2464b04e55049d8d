"""math.exp turns each learned log-variance into a Python float. The parameter then gets only the constant gradient
of the regulariser and falls without bound.

Repair: Use torch.exp.

names = ["log_var", "self.log_vars", "log_vars", "precision"]
"""

import math  #: broken
#: broken
import torch
import torch.nn as nn
import torch.nn.functional as F


class PoseLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_vars = nn.Parameter(torch.tensor([0.0, -1.0]))

    def forward(self, pose, position, heading):
        errors = [F.l1_loss(pose[:, :3], position), F.l1_loss(F.normalize(pose[:, 3:], dim=1), heading)]
        total = 0
        for error, log_var in zip(errors, self.log_vars):
            precision = math.exp(-log_var)  #: broken blame
            #+ precision = torch.exp(-log_var)
            total = total + precision * error + log_var
        return total


def make_batch(scene, size=16):
    position, heading = torch.randn(size, 3), F.normalize(torch.randn(size, 4), dim=1)
    return torch.tanh(torch.cat([position, heading], dim=1) @ scene), position, heading


def run(steps):
    scene = 0.4 * torch.randn(7, 14)
    model = nn.Sequential(nn.Linear(14, 24), nn.ReLU(), nn.Linear(24, 7))
    criterion = PoseLoss()
    optimizer = torch.optim.Adam([{"params": model.parameters()}, {"params": criterion.parameters()}], lr=1e-2)
    for _ in range(steps):
        view, position, heading = make_batch(scene)
        loss = criterion(model(view), position, heading)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


torch.manual_seed(30)
print(f"final {run(15):.6f}")
