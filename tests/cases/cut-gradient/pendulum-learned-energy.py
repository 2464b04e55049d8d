"""The vector field is the input gradient of the learned energy, taken without create_graph, so the loss has no
graph.

Repair: Pass create_graph=True.

error = "does not require grad and does not have a grad_fn"
names = ["slope", "field"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


class EnergyModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.energy = nn.Sequential(nn.Linear(2, 24), nn.Softplus(), nn.Linear(24, 1, bias=False))
        self.register_buffer("rotation", torch.tensor([[0.0, -1.0], [1.0, 0.0]]))

    def forward(self, phase):
        phase = phase.detach().requires_grad_()
        total = self.energy(phase).sum()
        (slope,) = torch.autograd.grad(total, phase, retain_graph=True)  #: broken blame
        #+ (slope,) = torch.autograd.grad(total, phase, create_graph=True)
        return slope @ self.rotation


def observe(count):
    phase = 3 * torch.rand(count, 2) - 1.5
    angle, momentum = phase.unbind(1)
    return phase, torch.stack([momentum, -angle.sin()], dim=1)


torch.manual_seed(23)
model = EnergyModel()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for step in range(15):
    phase, velocity = observe(32)
    field = model(phase)
    loss = F.mse_loss(field, velocity)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
