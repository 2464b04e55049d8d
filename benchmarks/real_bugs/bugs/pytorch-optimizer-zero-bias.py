"""AdaSmooth divides by how far a parameter has moved. For one that starts at zero, such as a norm layer's bias, the
first step divides zero by zero, though every gradient is finite.

Advice: The library must add eps to that divisor; from outside, use a later release or another optimizer.

report = "https://github.com/kozistr/pytorch_optimizer/pull/522"
pins = ["pytorch-optimizer==3.8.0"]
kinds = ["non-finite"]
fault = ["adasmooth.py:116"]
"""

import torch
from pytorch_optimizer import AdaSmooth
from torch import nn

from harness import confirm

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 1))
optimizer = AdaSmooth(model.parameters(), lr=1e-3)
for _ in range(20):
    features = torch.randn(16, 8)
    loss = nn.functional.mse_loss(model(features), features.sum(1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()  #: blame
confirm(loss.isnan)
