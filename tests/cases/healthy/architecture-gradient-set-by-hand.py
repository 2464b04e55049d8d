"""The training loss leaves a gradient on the mixing weights. That is cleared, and they get another by hand."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
first, second, mixing = nn.Linear(4, 1), nn.Linear(4, 1), nn.Parameter(torch.zeros(2))
optimizer = torch.optim.SGD([*first.parameters(), *second.parameters()], lr=0.05)
searcher = torch.optim.Adam([mixing], lr=0.01)


def error():
    batch, shares = torch.randn(16, 4), mixing.softmax(0)
    return F.mse_loss(shares[0] * first(batch) + shares[1] * second(batch).tanh(), batch[:, :1])


for step in range(12):
    searcher.zero_grad()
    #| searcher.zero_grad(set_to_none=False)
    (slope,) = torch.autograd.grad(error(), mixing)
    mixing.grad = slope
    #| mixing.grad = slope if mixing.grad is None else mixing.grad.copy_(slope)
    searcher.step()
    optimizer.zero_grad()
    loss = error()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
