"""The clean and adversarial passes are meant to add up; the embedding is perturbed and restored between passes.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(7)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


model = nn.Sequential(nn.Embedding(10, 4), nn.Flatten(), mlp(12, 2))
opt, table = torch.optim.Adam(model.parameters(), lr=0.01), model[0].weight
for ids in torch.randint(10, (15, 8, 3)):
    loss = F.cross_entropy(model(ids), ids[:, 0] % 2)
    loss.backward()
    backup = table.data.clone()
    table.data.add_(0.5 * table.grad / table.grad.norm())
    F.cross_entropy(model(ids), ids[:, 0] % 2).backward()
    table.data = backup
    opt.step()
    model.zero_grad()

print(f"final {loss.item():.6f}")
