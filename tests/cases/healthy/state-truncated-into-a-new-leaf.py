"""The state becomes a new leaf halfway through the sequence, and the same layers go on from it.

notes = ["cut-gradient"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x, y = torch.randn(16, 4), torch.randn(16, 4)
a, b = mlp(), mlp()
s = nn.Parameter(torch.tensor(0.0))
opt = torch.optim.SGD([*a.parameters(), *b.parameters(), s], 0.05)
cell, mixing = nn.LSTMCell(4, 4), nn.Parameter(torch.eye(4))
opt.add_param_group({"params": [*cell.parameters(), mixing]})
for step in range(4):
    h, loss, masked = torch.zeros(16, 4), s, mixing.tril()
    for t in range(4):
        if t == 2:
            h = h.detach().requires_grad_()
        h = cell(a(x), (F.dropout(h * 0.9).tanh(), h))[0]
        #| h = (x + h @ masked).tanh()
        loss = loss + F.mse_loss(b(h), y)
    update(opt, loss)

print(f"final {loss.item():.6f}")
