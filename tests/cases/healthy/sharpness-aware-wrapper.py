"""The first gradient only chooses the perturbation and is then cleared. The weights are moved between a backward
pass and the next forward, and restored before the real update.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(7)


class SharpnessAware(torch.optim.Optimizer):
    def __init__(self, params, radius=0.05):
        super().__init__(params, {"radius": radius})
        self.base = torch.optim.SGD(self.param_groups, lr=0.1, momentum=0.9)

    @torch.no_grad()
    def first_step(self):
        (group,) = self.param_groups
        norm = torch.stack([p.grad.norm() for p in group["params"]]).norm()
        for p in group["params"]:
            self.state[p]["origin"] = p.data.clone()
            p.add_(p.grad * group["radius"] / (norm + 1e-12))
        self.zero_grad()

    @torch.no_grad()
    def second_step(self):
        for p in self.param_groups[0]["params"]:
            p.data = self.state[p]["origin"]
        self.base.step()
        self.zero_grad()


model = nn.Sequential(nn.Linear(5, 12), nn.ReLU(), nn.Linear(12, 3))
optimizer = SharpnessAware(model.parameters())
for x in torch.randn(10, 16, 5):
    y = x[:, :3].argmax(1)
    loss = F.cross_entropy(model(x), y)
    loss.backward()
    optimizer.first_step()
    F.cross_entropy(model(x), y).backward()
    optimizer.second_step()
print(f"final {loss.item():.6f}")
