"""The real and the imaginary parts of the empty tensor are filled before it is read.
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
    b = torch.view_as_complex(torch.empty(16, 4, 2))
    b.real.copy_(x)
    b.imag.copy_(y)
    loss = F.mse_loss(model(b.abs()), y)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
