"""A causal convolution by FFT lets later tokens through only as rounding."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
words, head, taps = nn.Embedding(12, 16), nn.Linear(16, 12), nn.Parameter(torch.randn(10, 16) / 4)
attention = nn.MultiheadAttention(16, 2, batch_first=True)
optimizer = torch.optim.Adam([taps, *nn.ModuleList([words, head, attention]).parameters()], lr=0.01)


def convolved(tokens):
    spectrum = torch.fft.rfft(words(tokens), 20, 1) * torch.fft.rfft(taps, 20, 0)
    hidden = torch.fft.irfft(spectrum, 20, 1)[:, :10]
    return attention(hidden, hidden, hidden, attn_mask=torch.ones(10, 10).triu(1).bool())[0]


for _ in range(5):
    text = torch.randint(12, (8, 11))
    loss = F.cross_entropy(head(convolved(text[:, :-1])).flatten(0, 1), text[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
