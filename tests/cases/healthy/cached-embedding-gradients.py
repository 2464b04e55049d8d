"""Gradient caching: embeddings are first made under no_grad and rewrapped as a leaf, and that leaf's gradient is
then pushed through a second, chunked forward pass. The encoder gets the exact full-batch gradient.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(20)
encoder = nn.Sequential(nn.Linear(6, 12), nn.GELU(), nn.Linear(12, 4))
optimizer = torch.optim.Adam(encoder.parameters(), lr=1e-2)

for x in torch.randn(8, 12, 6):
    chunks = torch.cat([x, x + 0.3 * torch.randn_like(x)]).split(6)
    with torch.no_grad():
        cached = torch.cat([encoder(chunk) for chunk in chunks])
    cached.requires_grad_()
    queries, passages = cached.chunk(2)
    loss = F.cross_entropy(queries @ passages.T, torch.arange(12))
    loss.backward()
    optimizer.zero_grad()
    for chunk, gradient in zip(chunks, cached.grad.split(6)):
        (encoder(chunk) * gradient).sum().backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
