"""The loss is given probabilities, where it expects logits or log-probabilities.

Repair: Give it what it expects, or use the loss for probabilities.

severity = "warning"
remedy = "Rewrite"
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
labels = torch.arange(16) % 4
a, b = mlp(), mlp()
s = nn.Parameter(torch.tensor(0.0))
opt = torch.optim.SGD([*a.parameters(), *b.parameters(), s], 0.05)
for step in range(3):
    logits = b(a(x)) * s.exp()
    loss = F.cross_entropy(F.softmax(logits, 1), labels)  #: broken blame
    #| loss = F.cross_entropy((logits + 1).softmax(1), labels)
    #| loss = F.nll_loss(logits.softmax(1), labels)
    #| loss = F.kl_div(logits.softmax(1), y.abs())
    #| loss = nn.BCEWithLogitsLoss()(logits.sigmoid(), x.sigmoid())
    #+ loss = F.cross_entropy(logits, labels)
    #| loss = F.cross_entropy((logits + 1), labels)
    #| loss = F.nll_loss(logits.log_softmax(1), labels)
    #| loss = F.kl_div(logits.log_softmax(1), y.abs())
    #| loss = nn.BCELoss()(logits.sigmoid(), x.sigmoid())
    update(opt, loss)

print(f"final {loss.item():.6f}")
