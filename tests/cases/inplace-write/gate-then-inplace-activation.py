"""A shared in-place LeakyReLU overwrites the tanh output that backward needs.

Repair: Make the activation out of place.

error = "modified by an inplace operation"
names = ["self.act", "gate", "input", "self.squash"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(27)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv = nn.Conv1d(width, width, 3, padding=1)
        self.squash = nn.Tanh()
        self.act = nn.LeakyReLU(0.2, True)  #: broken blame
        #+ self.act = nn.LeakyReLU(0.2)

    def forward(self, x):
        x = self.act(self.conv(x))
        gate = self.squash(x)
        return x + self.act(gate)  #: blame


model = nn.Sequential(Block(2), Block(2))
opt = torch.optim.Adam(model.parameters())
for wave in torch.randn(5, 3, 2, 12):
    loss = F.l1_loss(model(wave), wave)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
