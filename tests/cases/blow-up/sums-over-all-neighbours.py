"""Each block adds up products over all pairs of points. With default weights, the first forward pass overflows.

Repair: Take the mean, of bounded values.

severity = "error"
step = 1
says = ['grow from layer to layer']
never_says = ['lower the learning rate', 'log space']
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
blocks = nn.ModuleList(nn.Linear(1, 1) for _ in range(5))
optimizer = torch.optim.Adam(blocks.parameters())
clean = torch.randn(40, 3)
for step in range(5):
    points = clean + 0.1 * torch.randn_like(clean)
    for block in blocks:
        gaps = points[:, None] - points
        pull = block(gaps.square().sum(-1, keepdim=True))  #: blame
        points = points + (pull * gaps).sum(1)  #: broken
        #+ points = points + (pull.tanh() * gaps).mean(1)
    loss = F.mse_loss(points, clean)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
