"""Each parameter is updated from a hook in the middle of the backward pass, but only once its own gradient is
complete, when no remaining node needs its old value.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(21)
model = nn.Sequential(nn.Linear(5, 12), nn.ReLU(), nn.Linear(12, 12), nn.ReLU(), nn.Linear(12, 1))
optimizers = {p: torch.optim.Adam([p], lr=1e-2, foreach=False) for p in model.parameters()}


def update(parameter):
    optimizers[parameter].step()
    optimizers[parameter].zero_grad()


for p in model.parameters():
    p.register_post_accumulate_grad_hook(update)

for x in torch.randn(10, 16, 5):
    loss = F.mse_loss(model(x), x[:, :1].abs())
    loss.backward()
print(f"final {loss.item():.6f}")
