"""Micro-batch means are averaged with equal weight although the micro-batches hold slightly different numbers of
labelled tokens.

stage = "gradients"
also_accept = ["forward"]
"""
import numpy as np
import torch
from torch import nn

IGNORE = -100
rng = np.random.default_rng(5)
torch.manual_seed(5)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(60, 16)
        self.reader = nn.GRU(16, 20, batch_first=True)
        self.tags = nn.Linear(20, 5)

    def forward(self, ids):
        states, _ = self.reader(self.words(ids))
        return self.tags(states)


def draw():
    ids = rng.integers(1, 60, size=(16, 24))
    tags = ids % 5
    for row, length in enumerate(rng.integers(21, 25, size=16)):
        ids[row, length:] = 0
        tags[row, length:] = IGNORE
    return torch.from_numpy(ids), torch.from_numpy(tags)


tagger = Tagger()
criterion = nn.CrossEntropyLoss(ignore_index=IGNORE)
opt = torch.optim.SGD(tagger.parameters(), lr=0.3, momentum=0.9)
for _ in range(5):
    ids, tags = draw()
    opt.zero_grad()
    #- loss = criterion(tagger(ids).flatten(0, 1), tags.flatten())
    #- loss.backward()
    #- total = loss.item()
    total = 0.0  #+
    for lo in range(0, 16, 4):  #+
        scores = tagger(ids[lo:lo + 4])  #+
        loss = criterion(scores.flatten(0, 1), tags[lo:lo + 4].flatten()) / 4  #+ blame
        loss.backward()  #+ blame
        total += loss.item()  #+
    opt.step()
print("final", total)
