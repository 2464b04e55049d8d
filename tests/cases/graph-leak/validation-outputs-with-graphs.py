"""Validation runs with gradients on and its loss is kept at every step. No backward pass ever frees those graphs,
so all their activations stay alive.

Repair: Validate under no_grad.

names = ['history["validation"]', "history", "validation"]
"""

from collections import defaultdict

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(47)
model = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
held_out = torch.randn(256, 16)
history = defaultdict(list)


#+ @torch.no_grad()
def validate():
    model.eval()
    error = F.mse_loss(model(held_out), held_out[:, :1])
    model.train()
    return error


for x in torch.randn(30, 16, 16):
    loss = F.mse_loss(model(x), x[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    history["train"].append(loss.item())
    history["validation"].append(validate())  #: blame
best = min(history["validation"])
print(f"final {best.item():.6f}")
