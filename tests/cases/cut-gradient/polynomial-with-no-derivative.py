"""PyTorch's Chebyshev polynomials have no derivative, so the layer before them never learns.

Repair: Write the polynomial out.

says = ["torch.special.chebyshev_polynomial_t"]
never_says = ["scores"]
"""

import torch
from torch import nn

torch.manual_seed(0)
stem, head = nn.Linear(4, 8), nn.Linear(8, 1)
opt = torch.optim.Adam([*stem.parameters(), *head.parameters()], lr=1e-2)
for step in range(12):
    x = torch.randn(32, 4)
    h = stem(x).tanh()
    basis = torch.special.chebyshev_polynomial_t(h, 3)  #: broken blame
    #+ basis = 4 * h**3 - 3 * h
    loss = (head(basis) - x[:, :1]).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
