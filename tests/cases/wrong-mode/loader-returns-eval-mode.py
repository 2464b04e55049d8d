"""The function that builds the model returns it in eval mode.

Repair: Call train() before the training.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
def load():
    m = nn.Sequential(nn.Linear(6, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.4), nn.Linear(32, 1))
    return m.eval()  #: blame
m = load()
o = torch.optim.SGD(m.parameters(), lr=0.05)
#+ m.train()
for i in range(100):
    x = torch.randn(16, 6)
    o.zero_grad()
    loss = F.mse_loss(m(x), x[:, :1])
    loss.backward()
    o.step()
print(f"final {loss.item():.6f}")
