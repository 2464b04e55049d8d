"""`cross_entropy` is given probabilities. The entropy term needs them, so the softmax can't just be taken out.

Repair: Give `cross_entropy` the logits.

severity = "warning"
remedy = "none"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x = torch.randn(16, 4)
labels = torch.arange(16) % 4
a, b = mlp(), mlp()
s = nn.Parameter(torch.tensor(0.0))
opt = torch.optim.SGD([*a.parameters(), *b.parameters(), s], 0.05)
for step in range(3):
    logits = b(a(x)) * s.exp()
    loss = F.cross_entropy(p := logits.softmax(1), labels) + (p * p.log()).sum()  #: broken blame
    #+ loss = F.cross_entropy(logits, labels) + ((p := logits.softmax(1)) * p.log()).sum()
    update(opt, loss)

print(f"final {loss.item():.6f}")
