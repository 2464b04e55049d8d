"""Both runs use bfloat16, and the new one cuts a branch that gives a few percent of the gradient.

stage = "gradients"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(119)
body, side, head = nn.Linear(8, 32), nn.Linear(32, 32), nn.Linear(32, 4)
opt = torch.optim.Adam([*body.parameters(), *side.parameters(), *head.parameters()])
for x, y in zip(torch.randn(4, 32, 8), torch.randint(4, (4, 32))):
    with torch.autocast("cpu"):
        h = body(x).tanh()
        #- extra = side(h)
        extra = side(h.detach())  #+ blame
        loss = F.cross_entropy(head(h + 0.05 * extra), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
