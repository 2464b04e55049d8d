"""Average precision only ranks the scores, so it has no gradient.

Advice: Train on a differentiable loss, and keep the metric for reporting.

report = "https://github.com/Lightning-AI/torchmetrics/issues/388"
pins = ["torchmetrics==1.9.0"]
kinds = ["cut-gradient"]
error = "does not require grad and does not have a grad_fn"
"""

import torch
from torchmetrics.classification import BinaryAveragePrecision

torch.manual_seed(0)
net, metric = torch.nn.Linear(8, 1), BinaryAveragePrecision()
optimizer = torch.optim.Adam(net.parameters())
for _ in range(10):
    scores = net(torch.randn(16, 8)).squeeze(1).sigmoid()
    loss = 1 - metric(scores, torch.arange(16) % 2)  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
