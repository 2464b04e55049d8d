"""`m.eval` is never called, so the validation runs with dropout.

Repair: Call it.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
m = nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Dropout(0.5), nn.Linear(32, 3))
o = torch.optim.Adam(m.parameters(), lr=0.01)
X = torch.randn(300, 6)
Y = X[:, :3].argmax(1)
for e in range(4):
    m.train()
    for i in range(30):
        o.zero_grad()
        F.cross_entropy(m(X[:200]), Y[:200]).backward()
        o.step()
    m.eval  #: broken blame
    #+ m.eval()
    with torch.no_grad():
        p = m(X[200:]).argmax(1).numpy()  #: blame
    acc = (p == Y[200:].numpy()).mean()
print(f"final {acc:.6f}")
