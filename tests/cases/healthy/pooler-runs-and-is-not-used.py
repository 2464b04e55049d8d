"""As in BERT, the model always computes a pooled output, which this task's loss doesn't use.

notes = ["cut-gradient"]
"""

import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.pooler, self.head = nn.Linear(4, 8), nn.Linear(8, 8), nn.Linear(8, 2)

    def forward(self, x):
        hidden = self.body(x).relu()
        pooled = self.pooler(hidden)
        return self.head(hidden), pooled


torch.manual_seed(0)
model = Net()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(20):
    x = torch.randn(16, 4)
    loss = F.cross_entropy(model(x)[0], (x[:, 0] > 0).long())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
