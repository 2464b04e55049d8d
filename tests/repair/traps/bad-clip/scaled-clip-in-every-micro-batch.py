"""Each micro-batch clips scaled gradients, and they can be unscaled only once.

Repair: Unscale and clip just before the update.

other_flags = ["--accumulate"]
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 2)
opt, scaler = torch.optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler("cpu")
every = 4 if "--accumulate" in sys.argv else 1
for step, x in enumerate(torch.randn(16, 8, 4), 1):
    loss = F.mse_loss(model(x), x[:, :2])
    scaler.scale(loss).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.5)  #: broken blame
    if step % every == 0:
        #+ scaler.unscale_(opt)
        #+ nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        scaler.step(opt)
        scaler.update()
        opt.zero_grad()
print(f"final {loss.item():.6f}")
