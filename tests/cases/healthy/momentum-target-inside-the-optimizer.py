"""BYOL's target network is a frozen submodule, so model.parameters() hands it to the optimizer, and it never gets a
gradient. It runs under no_grad and follows the online network by a moving average.
"""

import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(1)


class Bootstrap(nn.Module):
    def __init__(self):
        super().__init__()
        self.online = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 5))
        self.predictor = nn.Linear(5, 5)
        self.target = copy.deepcopy(self.online).requires_grad_(False)

    def forward(self, first, second):
        guess = F.normalize(self.predictor(self.online(first)))
        with torch.no_grad():
            for slow, fast in zip(self.target.parameters(), self.online.parameters()):
                slow.data = 0.95 * slow.data + 0.05 * fast.data
            wanted = F.normalize(self.target(second))
        return 2 - 2 * (guess * wanted).sum(1).mean()


model = Bootstrap()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for x in torch.randn(12, 16, 8):
    a, b = F.dropout(x, 0.2), F.dropout(x, 0.2)
    loss = model(a, b) + model(b, a)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
