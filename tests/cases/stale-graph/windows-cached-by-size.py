"""A cache holds values that were computed from a trained weight.

Repair: Take the cache out. It is no carried state: detaching it stops `width` from learning.

error = "backward through the graph a second time"
names = ["windows", "window"]
never_says = ["to carry the values on"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class Smoother(nn.Module):
    def __init__(self):
        super().__init__()
        self.width, self.windows = nn.Parameter(torch.ones(())), {}

    def forward(self, signal):
        size = len(signal)
        if size not in self.windows:  #: broken blame
            self.windows[size] = torch.exp(-torch.arange(size) / self.width)  #: broken blame
        window = self.windows[size]  #: broken blame
        #+ window = torch.exp(-torch.arange(size) / self.width)
        return (signal * window).sum()


model = Smoother()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for size in [3, 4, 5, 3, 4, 5]:
    loss = (model(torch.ones(size)) - 2.5).square()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
