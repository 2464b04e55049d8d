"""A steep tanh is saturated on purpose, to give codes of 1 and -1. The decoder learns from them."""

import torch
from torch import nn

torch.manual_seed(0)
encode, decode = nn.Linear(8, 24), nn.Linear(24, 8)
opt = torch.optim.Adam([*encode.parameters(), *decode.parameters()], lr=0.01)
for step in range(150):
    x = torch.randn(64, 8)
    loss = (decode(torch.tanh((1 + 2 * step) * encode(x))) - x).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
