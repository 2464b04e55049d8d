"""The KL divergence is given probabilities, where it expects log-probabilities.

Repair: Use `log_softmax`.

severity = "warning"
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


x, y = torch.randn(16, 4), torch.randn(16, 4)
a, b = mlp(), mlp()
s = nn.Parameter(torch.tensor(0.0))
opt = torch.optim.SGD([*a.parameters(), *b.parameters(), s], 0.05)
for step in range(3):
    logits = b(a(x)) * s.exp()
    loss = F.kl_div(logits.softmax(1), y.softmax(1), reduction="batchmean")  #: broken blame
    #| loss = nn.KLDivLoss(reduction="sum")(logits.softmax(1), a(y).softmax(1))
    #+ loss = F.kl_div(logits.log_softmax(1), y.softmax(1), reduction="batchmean")
    #| loss = nn.KLDivLoss(reduction="sum")(logits.log_softmax(1), a(y).softmax(1))
    update(opt, loss)

print(f"final {loss.item():.6f}")
