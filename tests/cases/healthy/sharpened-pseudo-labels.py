"""Guessed labels are deliberate constants, and the unlabelled term may be fully masked.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(25)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


model = mlp(4, 3)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for x, u in torch.randn(25, 2, 8, 4):
    labelled, weak, strong = model(torch.cat([x, u, u + 0.3 * torch.randn_like(u)])).chunk(3)
    confidence, guess = weak.detach().softmax(1).max(1)
    consistency = (F.cross_entropy(strong, guess, reduction="none") * confidence.ge(0.7).float()).mean()
    loss = F.cross_entropy(labelled, x[:, :3].argmax(1)) + consistency
    loss.backward()
    opt.step()
    model.zero_grad()

print(f"final {loss.item():.6f}")
