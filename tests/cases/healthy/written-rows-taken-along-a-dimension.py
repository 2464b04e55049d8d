"""The buffers are partly unset, and `take_along_dim` reads only rows that have been written.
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
buf = torch.empty(100, 4)
tgt = torch.empty(100, 4)
for step in range(10):
    buf[step * 4 : step * 4 + 4] = x[:4]
    tgt[step * 4 : step * 4 + 4] = y[:4]
    idx = torch.randint(step * 4 + 4, (8, 1))
    loss = F.mse_loss(model(torch.take_along_dim(buf, idx, 0)), tgt[idx[:, 0]])
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
