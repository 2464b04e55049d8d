"""The optimizer puts a full backward hook on each convolution, whose output is then a view that the in-place ReLU
may not write.

Advice: In the line that builds the model, change nn.ReLU(inplace=True) to nn.ReLU().

report = "https://github.com/f-dangel/singd/issues/56"
pins = ["singd==0.0.1", "einops==0.8.1"]
kinds = ["inplace-write"]
error = "is a view and is being modified inplace"
"""

import torch
from singd.optim.optimizer import SINGD
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(32, 3))  #: blame
optimizer = SINGD(model, lr=0.01)
for _ in range(10):
    images, labels = torch.randn(8, 1, 6, 6), torch.randint(3, (8,))
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(images), labels)  #: blame
    loss.backward()
    optimizer.step()
