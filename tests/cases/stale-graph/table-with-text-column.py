"""Text cells are encoded once up front by an embedder that is not trained but still records a graph; each batch
survives its first backward and fails when it comes round again in epoch 2.

Repair: Detach the embedder's output (or encode under no_grad).

error = "Trying to backward through the graph a second time"
names = ['batch["text"]', "text", "vectors", "batches"]
also = ["lost-update"]
"""

import random

import torch
import torch.nn as nn
import torch.nn.functional as F

from tabular_broken import TextEmbedder, materialize  #: broken
#+ from tabular_fixed import TextEmbedder, materialize

WORDS = "red blue small large wooden steel chair table lamp shelf".split()


def make_rows(n):
    rows = []
    for _ in range(n):
        numbers = [random.random(), random.random()]
        rows.append((" ".join(random.sample(WORDS, 3)), numbers, 2 * numbers[0] - numbers[1]))
    return rows


def run_epoch(model, batches, optimizer):
    for batch in batches:
        features = torch.cat([batch["numbers"], batch["text"]], dim=1)  #: blame
        loss = F.mse_loss(model(features).squeeze(1), batch["target"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.detach()


random.seed(9)
torch.manual_seed(9)
batches = materialize(make_rows(80), TextEmbedder(6), batch_size=8)
model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for epoch in range(3):
    last = run_epoch(model, batches, optimizer)
print(f"final {last.item():.6f}")


#== tabular_broken.py -> tabular_fixed.py
import zlib

import torch
import torch.nn as nn


class TextEmbedder:
    def __init__(self, dim, buckets=64):
        self.buckets = buckets
        self.table = nn.Embedding(buckets, dim)

    def __call__(self, cells):
        ids = torch.tensor([[zlib.crc32(w.encode()) % self.buckets for w in c.split()] for c in cells])
        vectors = self.table(ids).mean(1)  #: broken blame
        #+ vectors = self.table(ids).mean(1).detach()
        return vectors


def materialize(rows, embedder, batch_size):
    batches = []
    for start in range(0, len(rows), batch_size):
        text, numbers, target = zip(*rows[start:start + batch_size])
        batch = {"numbers": torch.tensor(numbers), "target": torch.tensor(target)}
        batch["text"] = embedder(text)  #: blame
        batches.append(batch)
    return batches
