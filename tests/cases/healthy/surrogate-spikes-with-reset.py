"""The spike's backward is a surrogate by design, the reset is detached by design, and the membrane potential on the
module is cleared before every batch.

deep_notes = ["wrong-backward"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(10)


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, potential):
        ctx.save_for_backward(potential)
        return (potential > 0).float()

    @staticmethod
    def backward(ctx, grad):
        (potential,) = ctx.saved_tensors
        return grad / (1 + 5 * potential.abs()) ** 2


class Neurons(nn.Module):
    v = 0.0

    def forward(self, current):
        self.v = 0.8 * self.v + current
        spikes = Spike.apply(self.v - 1)
        self.v = self.v * (1 - spikes.detach())
        return spikes


net = nn.Sequential(nn.Linear(6, 16), Neurons(), nn.Linear(16, 2))
optimizer = torch.optim.Adam(net.parameters(), lr=1e-2)
for x in torch.rand(10, 12, 6):
    net[1].v = 0.0
    rate = sum(net(torch.bernoulli(x)) for _ in range(6)) / 6
    loss = F.cross_entropy(rate, (x[:, 0] > 0.5).long())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
