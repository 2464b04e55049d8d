"""The decoder's weight is a transposed view made once, before the loop. Every pass goes through the same node, but
a view shares the parameter's memory and so is never out of date.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(7)
weight = nn.Parameter(torch.randn(4, 10) * 0.3)
decoder_weight = weight.t()
optimizer = torch.optim.SGD([weight], lr=0.2)

for x in torch.randn(12, 16, 10):
    loss = F.mse_loss(F.linear(F.linear(x, weight).tanh(), decoder_weight), x)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
