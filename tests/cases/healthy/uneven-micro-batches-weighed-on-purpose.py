"""The micro-batches differ in their numbers of labels, and the weights are as intended.

They are: a mean for each sequence, a mean that is weighted by its count, a fixed divisor, and a head for each task.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
body, heads = nn.Embedding(30, 8), nn.ModuleList(nn.Linear(8, 5) for _ in range(3))


def by_sequence(hidden, tags, task):
    losses = F.cross_entropy(heads[0](hidden).transpose(1, 2), tags, reduction="none")
    return (losses.sum(1) / (tags >= 0).sum(1)).mean() / 3


def by_sequence_by_hand(hidden, tags, task):
    errors = (heads[0](hidden)[..., 0] - tags).square() * (tags >= 0)
    return (errors.sum(1) / (tags >= 0).sum(1)).mean() / 3


def by_count(hidden, tags, task):
    return F.cross_entropy(heads[0](hidden).transpose(1, 2), tags) * (tags >= 0).sum() / 76


def fixed_divisor(hidden, tags, task):
    return F.cross_entropy(heads[0](hidden).transpose(1, 2), tags, reduction="none").mean()


def by_task(hidden, tags, task):
    return F.cross_entropy(heads[task](hidden).transpose(1, 2), tags)


objective, used = by_sequence, 1
#| objective, used = by_count, 1
#| objective, used = fixed_divisor, 1
#| objective, used = by_task, 3
#| objective, used = by_sequence_by_hand, 1
opt = torch.optim.SGD([*body.parameters(), *heads[:used].parameters()], 0.5)
for step in range(6):
    opt.zero_grad()
    for task, length in enumerate((4, 24, 10)):
        words = torch.randint(30, (2, 24))
        loss = objective(body(words), (words % 5).masked_fill(torch.arange(24) >= length, -100), task)
        loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
