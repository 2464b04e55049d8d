"""An encoder may read the whole text that its decoder repeats."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
words, head = nn.Embedding(12, 16), nn.Linear(16, 12)
attention = nn.MultiheadAttention(16, 2, batch_first=True)
optimizer = torch.optim.Adam(nn.ModuleList([words, head, attention]).parameters(), lr=0.01)


def translated(tokens):
    memory = words(tokens)
    return attention(words(tokens), memory, memory)[0]


for _ in range(5):
    text = torch.randint(12, (8, 11))
    loss = F.cross_entropy(head(translated(text[:, :-1])).flatten(0, 1), text[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
