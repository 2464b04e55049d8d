"""The Lagrange multiplier is advanced every fifth step with the constraint gap still attached, so the following
loss reaches the previous step's graph.

Repair: Detach the gap in the multiplier update.

error = "Trying to backward through the graph a second time"
names = ["self.multiplier", "multiplier", "gap"]
"""

from dataclasses import dataclass

import torch
import torch.nn as nn
import torch.nn.functional as F


@dataclass
class Settings:
    steps: int = 16
    dual_every: int = 5
    rho: float = 2.0
    lr: float = 0.02


class ConstrainedTrainer:
    def __init__(self, model, settings):
        self.model = model
        self.settings = settings
        self.optimizer = torch.optim.Adam(model.parameters(), lr=settings.lr)
        self.multiplier = torch.zeros(())

    def objective(self, x, repaid, group):
        logits = self.model(x).squeeze(1)
        approval = logits.sigmoid()
        gap = approval[group].mean() - approval[~group].mean()
        constraint = self.multiplier * gap + self.settings.rho / 2 * gap**2  #: blame
        return F.binary_cross_entropy_with_logits(logits, repaid) + constraint, gap

    def fit(self, *data):
        for step in range(1, self.settings.steps + 1):
            loss, gap = self.objective(*data)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            if step % self.settings.dual_every == 0:
                self.multiplier = self.multiplier + self.settings.rho * gap  #: broken blame
                #+ self.multiplier = self.multiplier + self.settings.rho * gap.detach()
        return loss.item()


torch.manual_seed(11)
group = torch.arange(60) % 2 == 0
applicants = torch.randn(60, 6) + 0.5 * group[:, None]
repaid = (applicants.sum(1) > 1).float()
trainer = ConstrainedTrainer(nn.Sequential(nn.Linear(6, 10), nn.ReLU(), nn.Linear(10, 1)), Settings())
print(f"final {trainer.fit(applicants, repaid, group):.6f}")
