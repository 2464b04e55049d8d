"""zero_grad comes between backward and step, so every gradient is thrown away unused and the weights never move.

Repair: Clear the gradients after the step.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(22)


@dataclass
class Trainer:
    model: nn.Module
    optimizer: torch.optim.Optimizer
    max_norm: float = 1.0

    def update(self, loss):
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), self.max_norm)
        #+ self.optimizer.step()
        self.optimizer.zero_grad()  #: blame
        self.optimizer.step()  #: broken

    def fit(self, batches):
        for x in batches:
            loss = F.cross_entropy(self.model(x), x[:, :3].argmax(1))
            self.update(loss)
        return loss


net = nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 3))
trainer = Trainer(net, torch.optim.Adam(net.parameters(), lr=1e-2))
print(f"final {trainer.fit(torch.randn(10, 16, 6)).item():.6f}")
