"""The factors are projected in place with gradients enabled.

Repair: Clamp under no_grad.

error = "a leaf Variable that requires grad"
names = ["factor", "self.w"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(24)


class Factorisation(nn.Module):
    def __init__(self, n, m, rank):
        super().__init__()
        self.w, self.h = nn.Parameter(torch.rand(n, rank)), nn.Parameter(torch.rand(rank, m))

    def forward(self):
        return self.w @ self.h

    #+ @torch.no_grad()
    def project(self):
        for factor in (self.w, self.h):
            if (factor < 0).any():
                factor.clamp_(min=0)  #: blame


data, model = torch.rand(8, 6), Factorisation(8, 6, 3)
opt = torch.optim.Adam(model.parameters(), lr=0.02)
for epoch in range(40):
    loss = F.mse_loss(model(), data)
    opt.zero_grad()
    loss.backward()
    opt.step()
    model.project()  #: blame

print(f"final {loss.item():.6f}")
