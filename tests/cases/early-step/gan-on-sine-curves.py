"""Both losses come from one discriminator pass, and the discriminator is stepped before the generator's loss is
back-propagated through its old weights.

Repair: Train the discriminator on detached samples, then score the samples again with the updated discriminator for
the generator's loss.

error = "modified by an inplace operation"
names = ["judge", "judge.2.weight", "judge[2].weight"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(22)
POINTS, BATCH = 10, 16
grid = torch.linspace(0, 6.28, POINTS)


def real_curves():
    curves = torch.sin(grid + torch.rand(BATCH, 1))
    curves *= 1 + 0.1 * torch.randn(BATCH, 1)
    return curves


painter = nn.Sequential(nn.Linear(4, 24), nn.ReLU(), nn.Linear(24, POINTS))
judge = nn.Sequential(nn.Linear(POINTS, 24), nn.ReLU(), nn.Linear(24, 1))
painter_opt = torch.optim.Adam(painter.parameters(), lr=1e-3)
judge_opt = torch.optim.Adam(judge.parameters(), lr=1e-3)

for step in range(10):
    drawn = painter(torch.randn(BATCH, 4))
    real_score = judge(real_curves())
    drawn_score = judge(drawn)  #: broken
    #+ drawn_score = judge(drawn.detach())
    judge_loss = F.softplus(-real_score).mean() + F.softplus(drawn_score).mean()
    painter_loss = F.softplus(-drawn_score).mean()  #: broken blame

    judge_opt.zero_grad()
    judge_loss.backward(retain_graph=True)  #: broken
    #+ judge_loss.backward()
    judge_opt.step()  #: blame

    #+ painter_loss = F.softplus(-judge(drawn)).mean()
    painter_opt.zero_grad()
    painter_loss.backward()
    painter_opt.step()

print(f"final {painter_loss.item():.6f}")
