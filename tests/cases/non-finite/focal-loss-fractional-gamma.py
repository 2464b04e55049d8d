"""With gamma below one, the power's derivative is infinite once a confident prediction rounds to exactly one.

Repair: Clamp the base.

names = ["modulator", "p_t"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(11)


def focal(logits, target, gamma=0.5):
    p = logits.sigmoid()
    p_t = p * target + (1 - p) * (1 - target)
    modulator = (1 - p_t) ** gamma  #: broken blame
    #+ modulator = (1 - p_t).clamp_min(1e-6) ** gamma
    return (modulator * F.binary_cross_entropy_with_logits(logits, target, reduction="none")).mean()


model = nn.Linear(3, 1)
opt = torch.optim.Adam(model.parameters(), lr=0.2)
for x in 2 * torch.randn(60, 32, 3):
    loss = focal(model(x), (x[:, :1] > 0).float())
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
