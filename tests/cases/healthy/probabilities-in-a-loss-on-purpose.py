"""In each loss a softmax or a sigmoid is in its right place: as a gate, a soft target, a bounded score or a
probability.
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
    loss = F.relu(1 - (logits[:8, 0, None].squeeze(1)[:, None] - logits[8:, 0])).mean()
    #| loss = -torch.distributions.Exponential(column.exp()).log_prob(logits.softmax(1)).mean()
    #| loss = (1 - y * logits.softmax(1)).mean()
    #| loss = F.poisson_nll_loss(logits.softmax(1), y.abs(), log_input=False)
    #| loss = F.cross_entropy(logits * a(x).sigmoid(), labels)
    #| loss = F.cross_entropy(logits, a(y).softmax(1))
    #| loss = F.cross_entropy(10 * logits.sigmoid(), labels)
    #| loss = F.cross_entropy(logits.log_softmax(1), labels)
    #| loss = F.cross_entropy((x @ x.T).mul(s).softmax(1) @ logits, labels)
    #| loss = F.binary_cross_entropy_with_logits(logits, a(y).sigmoid())
    #| loss = F.kl_div(logits.log_softmax(1), a(y).softmax(1), reduction="batchmean")
    #| loss = (1 - (-F.nll_loss(logits.softmax(1), labels, reduction="none")) ** 0.7).mean()
    #| loss = -Categorical(probs=logits.softmax(1)).log_prob(labels).mean()
    update(opt, loss)

print(f"final {loss.item():.6f}")
