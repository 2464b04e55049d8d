"""One micro-batch has few known pixels and the other has many, and each takes its own mean.

Repair: Divide by the number of known pixels in both.

severity = "warning"
"""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Conv2d(1, 1, 3, padding=1)
opt = torch.optim.SGD(model.parameters(), 0.1)
for step in range(6):
    window = [(torch.randn(2, 1, 8, 8), torch.rand(2, 1, 8, 8) < share) for share in (0.1, 0.9)]
    for depth, known in window:
        loss = ((model(depth) - depth).abs() * known).sum() / known.sum() / 2  #: broken blame
        #+ loss = ((model(depth) - depth).abs() * known).sum() / sum(mask.sum() for _, mask in window)
        loss.backward()
    opt.step()
    opt.zero_grad()
print(f"final {loss.item():.6f}")
