"""The memory's gradient is copied out and cleared on purpose, then used to project the task's gradient.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(35)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


model, memory = mlp(4, 1), torch.randn(8, 4)
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for x in torch.randn(15, 8, 4):
    opt.zero_grad()
    F.mse_loss(model(memory), -memory[:, :1]).backward()
    reference = [p.grad.clone() for p in model.parameters()]
    opt.zero_grad()
    loss = F.mse_loss(model(x), x[:, :1])
    loss.backward()
    dot = sum((p.grad * r).sum() for p, r in zip(model.parameters(), reference))
    if dot < 0:
        size = sum(r.square().sum() for r in reference)
        for p, r in zip(model.parameters(), reference):
            p.grad.data -= dot / size * r
    opt.step()

print(f"final {loss.item():.6f}")
