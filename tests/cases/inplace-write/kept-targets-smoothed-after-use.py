"""The loss weighs by its one-hot targets, and then smooths them in place. Writing after backward would not smooth.

Repair: Smooth them out of place.

error = "modified by an inplace operation"
never_says = ["move the write"]
"""

import torch
import torch.nn.functional as F
from torch import nn


class Loss(nn.Module):
    def forward(self, logits, labels):
        self.targets = F.one_hot(labels, 4).float()
        logs = logits.log_softmax(1)
        weights = 1 - (logs.exp() * self.targets).sum(1, keepdim=True)
        self.targets.mul_(0.9).add_(0.025)  #: broken blame
        #+ self.targets = self.targets * 0.9 + 0.025
        return -(self.targets * logs * weights).sum(1).mean()


torch.manual_seed(0)
model, criterion = nn.Linear(4, 4), Loss()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(10):
    x = torch.randn(16, 4)
    loss = criterion(model(x), x.argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
