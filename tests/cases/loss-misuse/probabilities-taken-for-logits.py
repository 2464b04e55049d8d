"""The scores go through a softmax or a sigmoid, and then through another in the loss.

Repair: Take the first one out.

severity = "warning"
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Categorical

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
    column, flat = F.linear(logits, torch.ones(1, 4)), y.sum(1)
    loss = F.cross_entropy(logits.softmax(1), labels)  #: broken blame
    #| loss = F.cross_entropy(F.softmax(logits, -1).view(-1, 4)[:8], labels[:8], label_smoothing=0.1)
    #| loss = F.cross_entropy(torch.sigmoid(logits), y.softmax(1))
    #| loss = F.cross_entropy(logits.softmax(1) / 2, labels)
    #| loss = F.multilabel_soft_margin_loss(logits.sigmoid(), (y > 0).float())
    #| loss = F.nll_loss(logits.softmax(1).log_softmax(1), labels)
    #| loss = F.binary_cross_entropy_with_logits(column.sigmoid().squeeze(1), (flat > 0).float())
    #| loss = F.binary_cross_entropy(column.sigmoid().sigmoid(), (flat[:, None] > 0).float())
    #| loss = -Categorical(logits=logits.softmax(1)).log_prob(labels).mean()
    #+ loss = F.cross_entropy(logits, labels)
    #| loss = F.cross_entropy(logits.view(-1, 4)[:8], labels[:8], label_smoothing=0.1)
    #| loss = F.cross_entropy(logits, y.softmax(1))
    #| loss = F.cross_entropy(logits / 2, labels)
    #| loss = F.multilabel_soft_margin_loss(logits, (y > 0).float())
    #| loss = F.nll_loss(logits.log_softmax(1), labels)
    #| loss = F.binary_cross_entropy_with_logits(column.squeeze(1), (flat > 0).float())
    #| loss = F.binary_cross_entropy(column.sigmoid(), (flat[:, None] > 0).float())
    #| loss = -Categorical(logits=logits).log_prob(labels).mean()
    update(opt, loss)

print(f"final {loss.item():.6f}")
