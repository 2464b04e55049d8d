"""A hand-written KL takes the log of targets with exact zeros: 0 * -inf is NaN.

Repair: Use xlogy.

names = ["target", "log_target"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(12)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


def divergence(logits, target):
    log_target = target.log()  #: broken blame
    return (target * (log_target - logits.log_softmax(1))).sum(1).mean()  #: broken blame
    #+ return (torch.xlogy(target, target) - target * logits.log_softmax(1)).sum(1).mean()


model = mlp(4, 3)
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for step, x in enumerate(torch.randn(30, 8, 4)):
    smoothing = max(0.0, 0.2 - 0.01 * step)
    target = F.one_hot(x[:, :3].argmax(1), 3) * (1 - smoothing) + smoothing / 3
    loss = divergence(model(x), target)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
