"""The gradients are clipped after the update has used them, and are then cleared. Batches with a faulty gauge
reading move the weights unclipped.

Repair: Clip between backward and step.

names = ["model", "clip_grad_norm_"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRU(1, 12, batch_first=True)
        self.out = nn.Linear(12, 1)

    def forward(self, levels):
        return self.out(self.cell(levels)[0][:, -1])


def windows(count):
    levels = torch.sin(torch.rand(count, 1) * 6.28 + 0.4 * torch.arange(9)).unsqueeze(2)
    return levels[:, :-1], levels[:, -1].clone()


torch.manual_seed(6)
model = Forecaster()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
for step in range(45):
    past, level = windows(16)
    if step % 13 == 12:
        level[0] = 400.0
    optimizer.zero_grad()
    F.mse_loss(model(past), level).backward()
    #+ nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
    optimizer.step()  #: blame
    nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)  #: broken blame

past, level = windows(128)
with torch.no_grad():
    print(f"final {F.mse_loss(model(past), level).item():.6f}")
