"""The backbone is frozen under `no_grad` on purpose. Its features require a gradient that nothing needs, which does no
harm.
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


b = mlp(4, 4)
h = mlp(4, 2)
opt = torch.optim.SGD(h.parameters(), 0.1)
for t in range(8):
    with torch.no_grad():
        f = b(torch.randn(3, 4))
    f.requires_grad = True
    opt.zero_grad()
    h(f).sum().backward()
    opt.step()

print(f"final {sum(p.norm().item() for p in [*b.parameters(), *h.parameters()]):.6f}")
