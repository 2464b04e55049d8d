"""The loss itself is computed only when the attribute is missing.

Repair: Compute it in every step.

error = "Trying to backward through the graph a second time"
says = ["cached"]
"""

import torch
from torch import nn

torch.manual_seed(0)


class Learner:
    def __init__(self):
        self.net = nn.Linear(4, 1)
        self.opt = torch.optim.SGD(self.net.parameters(), lr=0.1)

    def step(self, x):
        self.loss = self.loss if hasattr(self, "loss") else self.net(x).square().mean()  #: broken blame
        #+ self.loss = self.net(x).square().mean()
        self.opt.zero_grad()
        self.loss.backward()  #: light
        self.opt.step()


learner = Learner()
for batch in torch.randn(4, 8, 4):
    learner.step(batch)
print(f"final {learner.loss.item():.6f}")
