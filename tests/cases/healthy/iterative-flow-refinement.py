"""Each refinement starts from a detached estimate, and each has its own loss term.
"""

import torch
from torch import nn

torch.manual_seed(3)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


update = mlp(4, 2)
opt = torch.optim.AdamW(update.parameters(), lr=0.01)
for x in torch.randn(15, 8, 2):
    coords, predictions = torch.zeros(8, 2), []
    for _ in range(4):
        coords = coords.detach()
        coords = coords + update(torch.cat([x, coords], 1))
        predictions.append(coords)
    loss = sum(0.8 ** (3 - i) * (p - x.flip(1)).abs().mean() for i, p in enumerate(predictions))
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
