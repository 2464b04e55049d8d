"""Gradient caching: the embeddings are computed without a graph, the loss gives their gradients, and a second pass
carries those into the encoder. The encoder's summary layer runs too, but its output is never used, so it gets no
gradient with or without no_grad. Nothing is cut.

notes = ["cut-gradient"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


class TextEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(30, 12)
        self.mix = nn.Linear(12, 12)
        self.summary = nn.Linear(12, 12)

    def forward(self, tokens):
        states = F.gelu(self.mix(self.table(tokens)))
        return {"states": states, "summary": self.summary(states[:, 0]).tanh()}


def embed(tokens):
    return F.normalize(encoder(tokens)["states"].mean(dim=1), dim=-1)


torch.manual_seed(0)
encoder = TextEncoder()
optimizer = torch.optim.AdamW(encoder.parameters(), lr=1e-2)

for step in range(12):
    queries = torch.randint(30, (8, 5))
    chunks = torch.cat([queries, queries.roll(1, dims=1)]).split(4)
    with torch.no_grad():
        cached = [embed(chunk) for chunk in chunks]
    cached = [vectors.detach().requires_grad_() for vectors in cached]
    left, right = torch.cat(cached).chunk(2)
    loss = F.cross_entropy(5 * left @ right.T, torch.arange(8))
    optimizer.zero_grad()
    loss.backward()
    for chunk, vectors in zip(chunks, cached):
        (embed(chunk) * vectors.grad).sum().backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
