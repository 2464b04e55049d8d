"""At every accumulation boundary the optimizer is stepped after the current micro-batch's forward pass and before
its backward pass.

Repair: Call backward before the boundary check.

error = "modified by an inplace operation"
names = ["optimizer", "model", "net.4.weight", "self.net"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

STEPS, ACCUMULATE = 50, 4


class NoisePredictor(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(3, 24), nn.SiLU(), nn.Linear(24, 24), nn.SiLU(), nn.Linear(24, 2))

    def forward(self, x, t):
        return self.net(torch.cat([x, t[:, None] / STEPS], dim=1))


def spiral(n):
    turn = 6 * torch.rand(n)
    return torch.stack([turn * turn.cos(), turn * turn.sin()], dim=1) / 4


torch.manual_seed(15)
alpha_bar = torch.cumprod(1 - torch.linspace(1e-3, 0.1, STEPS), dim=0)
model = NoisePredictor()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for i in range(1, 17):
    clean, t = spiral(16), torch.randint(STEPS, (16,))
    noise = torch.randn_like(clean)
    keep = alpha_bar[t, None]
    loss = F.mse_loss(model(keep.sqrt() * clean + (1 - keep).sqrt() * noise, t), noise)
    #+ (loss / ACCUMULATE).backward()
    if i % ACCUMULATE == 0:
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()  #: blame
        optimizer.zero_grad()
    (loss / ACCUMULATE).backward()  #: broken

print(f"final {loss.item():.6f}")
