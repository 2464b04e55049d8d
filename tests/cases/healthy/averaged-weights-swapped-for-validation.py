"""The moving average is swapped into the model through .data and swapped out again, always between an update and
the next forward pass.
"""

import copy
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(35)
model = nn.Sequential(nn.Linear(5, 12), nn.SiLU(), nn.Linear(12, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-2, fused=True)
shadow = {name: p.detach().clone() for name, p in model.named_parameters()}
held_out = torch.randn(32, 5)


@contextmanager
def averaged_weights():
    backup = copy.deepcopy(model.state_dict())
    for name, p in model.named_parameters():
        p.data.copy_(shadow[name])
    yield
    model.load_state_dict(backup)


for step, x in enumerate(torch.randn(16, 12, 5), start=1):
    F.mse_loss(model(x), x[:, :1]).backward()
    optimizer.step()
    optimizer.zero_grad()
    for name, p in model.named_parameters():
        shadow[name].lerp_(p.data, 0.2)
    if step % 4 == 0:
        with averaged_weights(), torch.inference_mode():
            validation = F.mse_loss(model(held_out), held_out[:, :1])
print(f"final {validation.item():.6f}")
