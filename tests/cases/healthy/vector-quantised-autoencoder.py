"""The argmin has no gradient, and needs none: the straight-through sum carries the decoder's gradient to the
encoder, and the codebook has its own loss term.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(17)
encoder, decoder = nn.Linear(8, 3), nn.Linear(3, 8)
codebook = nn.Embedding(16, 3)
codebook.weight.data.uniform_(-1, 1)
optimizer = torch.optim.Adam(nn.ModuleList([encoder, decoder, codebook]).parameters(), lr=1e-2)


def quantise(z):
    distances = z.pow(2).sum(1, keepdim=True) - 2 * z @ codebook.weight.t() + codebook.weight.pow(2).sum(1)
    choice = torch.zeros(len(z), 16).scatter_(1, distances.argmin(1, keepdim=True), 1)
    nearest = choice @ codebook.weight
    penalty = F.mse_loss(nearest, z.detach()) + 0.25 * F.mse_loss(z, nearest.detach())
    return z + (nearest - z).detach(), penalty


for x in torch.randn(14, 20, 8):
    code, penalty = quantise(encoder(x))
    loss = F.mse_loss(decoder(code), x) + penalty
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
