"""Two calls of `slice_scatter` replace all of the empty tensor.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
model = mlp()
opt = torch.optim.SGD(model.parameters(), 0.05)
for step in range(10):
    b = torch.empty(16, 4).slice_scatter(x[:8], 0, 0, 8).slice_scatter(x[8:], 0, 8, 16)
    loss = F.mse_loss(model(b), y)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
