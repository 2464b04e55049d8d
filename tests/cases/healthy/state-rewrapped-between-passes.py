"""The state becomes a new leaf between backward passes, which truncates backpropagation on purpose.
"""

import torch
from torch import nn

torch.manual_seed(0)

r = nn.GRU(3, 4)
opt = torch.optim.Adam(r.parameters())
h = torch.zeros(1, 2, 4)
for i in range(10):
    for j in range(2):
        h = torch.autograd.Variable(h.data, requires_grad=True)
        y, h = r(torch.randn(5, 2, 3), h)
        y.sum().backward()
    opt.step()
    opt.zero_grad()

print(f"final {sum(p.norm().item() for p in r.parameters()):.6f}")
