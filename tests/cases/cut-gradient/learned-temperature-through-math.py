"""math.exp turns the learned log-scale into a Python float, so it never gets a gradient.

Repair: Use the tensor's own exp.

names = ["self.log_scale", "log_scale", "scale"]
"""

import math  #: broken
#: broken
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(12)


class CosineClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(6, 5)
        self.centres = nn.Parameter(torch.randn(3, 5))
        self.log_scale = nn.Parameter(torch.zeros(()))

    def forward(self, x):
        scale = math.exp(self.log_scale)  #: broken blame
        #+ scale = self.log_scale.exp()
        return scale * F.normalize(self.project(x)) @ F.normalize(self.centres).T


model = CosineClassifier()
optimizer = torch.optim.Adam(model.parameters(), lr=5e-2)
for x in torch.randn(14, 16, 6):
    loss = F.cross_entropy(model(x), x[:, :3].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
