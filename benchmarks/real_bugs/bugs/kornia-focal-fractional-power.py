"""The focal loss raises a probability to a power under one, whose derivative is infinite once the sigmoid
saturates.

Advice: Use gamma of at least 1 or clamp the logits, or have the library add an epsilon to the base.

report = "https://github.com/kornia/kornia/issues/918"
pins = ["kornia==0.5.0"]
kinds = ["non-finite"]
fault = ["focal.py:199"]
"""

import torch
from kornia.losses import binary_focal_loss_with_logits

from harness import confirm

torch.manual_seed(0)
net = torch.nn.Linear(4, 1)
optimizer = torch.optim.Adam(net.parameters(), lr=0.5)
for _ in range(60):
    features = 3 * torch.randn(32, 4)
    labels = (features[:, 0] > 0).float()
    loss = binary_focal_loss_with_logits(net(features), labels, gamma=0.5, reduction="mean")  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: net.weight.isnan().any())
