"""Checkpointed blocks run once without a graph and again inside backward, with the RNG state replayed for dropout.
The frozen embedding's output is marked as requiring grad, so the reentrant checkpoint passes gradients to every
block.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)


class Block(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.net = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 24), nn.GELU(), nn.Dropout(0.2), nn.Linear(24, dim))

    def forward(self, x):
        return x + self.net(x)


class Encoder(nn.Module):
    def __init__(self, dim=12):
        super().__init__()
        self.embed = nn.Embedding(20, dim).requires_grad_(False)
        self.lower = Block(dim)
        self.upper = Block(dim)
        self.head = nn.Linear(dim, 2)

    def forward(self, tokens):
        x = self.embed(tokens).requires_grad_()
        x = checkpoint(self.lower, x, use_reentrant=True)
        x = checkpoint(self.upper, x, use_reentrant=False)
        return self.head(x.mean(dim=1))


tokens = torch.randint(0, 20, (96, 5))
labels = (tokens.sum(dim=1) > 47).long()
model = Encoder()
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-2)

for epoch in range(4):
    for x, y in zip(tokens.split(24), labels.split(24)):
        loss = F.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

print(f"final {loss.item():.6f}")
