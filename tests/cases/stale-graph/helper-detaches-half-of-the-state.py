"""The helper detaches the LSTM's hidden state, but not its cell state.

Repair: Detach both.

error = "Trying to backward through the graph a second time"
says = ["despite this"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def sgd(*models):
    return torch.optim.SGD([weight for model in models for weight in model.parameters()], 0.1)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x, y = torch.randn(6, 4), torch.randn(6, 4)


def forget(pair):
    return pair[0].detach(), pair[1]  #: broken shows
    #+ return pair[0].detach(), pair[1].detach()


cell = nn.LSTMCell(4, 4)
optimizer, state = sgd(cell), (y, y)
for _ in range(3):
    state = forget(state)
    state = cell(x, state)  #: blame
    update(optimizer, state[0].sum())

print(f"final {sum(p.norm().item() for p in cell.parameters()):.6f}")
