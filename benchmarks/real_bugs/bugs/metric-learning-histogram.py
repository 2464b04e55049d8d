"""The loss keeps a moving histogram of distances, and never detaches it.

Advice: Detach the loss's hist_ after each step, or have the library do so.

report = "https://github.com/KevinMusgrave/pytorch-metric-learning/issues/731"
pins = ["pytorch-metric-learning==2.7.0", "scipy==1.16.3"]
kinds = ["stale-graph"]
error = "backward through the graph a second time"
fault = ["dynamic_soft_margin_loss.py:116", "dynamic_soft_margin_loss.py:119", "dynamic_soft_margin_loss.py:120"]
"""

import torch
from pytorch_metric_learning.losses import DynamicSoftMarginLoss

torch.manual_seed(0)
embedder, criterion = torch.nn.Linear(8, 4), DynamicSoftMarginLoss(min_val=-3.0)
optimizer = torch.optim.Adam(embedder.parameters())
for _ in range(10):
    loss = criterion(embedder(torch.randn(16, 8)), torch.arange(16) % 4)  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
