"""The learnable cut-off frequencies go through NumPy to build the filters.

Repair: Build the filters with torch.

names = ["self.cutoff", "cutoff"]
"""

import numpy as np  #: broken
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(8)


class SincFront(nn.Module):
    def __init__(self):
        super().__init__()
        self.cutoff = nn.Parameter(torch.tensor([0.1, 0.3]))
        self.head = nn.Linear(2, 1)

    def filters(self):
        cutoff = self.cutoff.data.numpy()[:, None]  #: broken blame
        return torch.from_numpy(np.sinc(cutoff * np.arange(-3, 4))).float()  #: broken blame
        #+ return torch.sinc(self.cutoff[:, None] * torch.arange(-3, 4))

    def forward(self, wave):
        return self.head(F.conv1d(wave, self.filters()[:, None]).abs().mean(-1))


model = SincFront()
opt = torch.optim.Adam(model.parameters(), lr=0.02)
for wave in torch.randn(20, 6, 1, 24):
    loss = F.mse_loss(model(wave), wave.std(-1))
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
