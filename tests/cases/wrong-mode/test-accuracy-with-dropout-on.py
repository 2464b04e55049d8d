"""The test function has no eval(), so dropout lowers the accuracy.

Repair: Call eval() first.

advises = ['model\.eval\(\)']
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
@torch.no_grad()
def test(model, x, y):
    #+ model.eval()
    correct = 0
    for rows, labels in zip(x.split(50), y.split(50)):
        _, predicted = model(rows).max(1)  #: blame
        correct += predicted.eq(labels).sum().item()
    return correct / len(y)


x = torch.randn(400, 8)
y = x[:, :3].argmax(1)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(0.5), nn.Linear(16, 3))
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(80):
    opt.zero_grad()
    F.cross_entropy(model(x[:300]), y[:300]).backward()
    opt.step()
print(f"final {test(model, x[300:], y[300:]):.6f}")
