"""Only the second model is clipped, and the first one's update comes between that clip and its own.

In the other spellings both are clipped together, or the second model's norm is only read.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
first, second = nn.Linear(4, 8), nn.Linear(8, 1)
first_opt, second_opt = torch.optim.SGD(first.parameters(), 0.05), torch.optim.SGD(second.parameters(), 0.05)
for step, x in enumerate(torch.randn(12, 8, 4)):
    loss = F.mse_loss(second(first(x)), x[:, :1])
    loss.backward()
    nn.utils.clip_grad_norm_(second.parameters(), 0.1)
    #| nn.utils.clip_grad_norm_(second.parameters(), 0.1)
    #| nn.utils.clip_grad_norm_([*first.parameters(), *second.parameters()], 0.1)
    #| norm = nn.utils.clip_grad_norm_(second.parameters(), float("inf"))
    first_opt.step()
    first_opt.zero_grad()
    if step >= 0:
    #| if step % 2:
    #| if step >= 0:
    #| if step >= 0:
        second_opt.step()
        second_opt.zero_grad()
print(f"final {loss.item():.6f}")
