"""A buffer is computed from unset weights, and a checkpoint then replaces both.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)

x, y = torch.randn(16, 4), torch.randn(16, 4)


class L(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.empty(4, 4))
        self.register_buffer("scale", self.w.detach().norm(dim=0))

    def forward(self, t):
        return t @ self.w / self.scale


model = L()
model.load_state_dict({"w": torch.eye(4), "scale": torch.ones(4)})
opt = torch.optim.Adam(model.parameters())
for step in range(10):
    loss = F.mse_loss(model(x), y)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
