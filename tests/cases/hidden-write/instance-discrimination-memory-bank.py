"""The memory bank is refreshed through .data right after the logits are computed from it. The matrix product saved
the bank for backward, so the encoder's gradient is computed against the refreshed rows.

Repair: Compute the logits against a clone of the bank.

names = ["self.bank", "bank"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class InstanceMemory(nn.Module):
    def __init__(self, size, dim, momentum=0.5, temperature=0.2):
        super().__init__()
        self.momentum = momentum
        self.temperature = temperature
        self.register_buffer("bank", F.normalize(torch.randn(size, dim), dim=1))

    def refresh(self, features, indices):
        blended = self.momentum * self.bank[indices] + (1 - self.momentum) * features
        self.bank.data.index_copy_(0, indices, F.normalize(blended, dim=1))  #: blame

    def forward(self, features, indices):
        logits = features @ self.bank.t() / self.temperature  #: broken blame
        #+ logits = features @ self.bank.clone().t() / self.temperature
        self.refresh(features.detach(), indices)  #: blame
        return F.cross_entropy(logits, indices)


samples = torch.randn(48, 10)
encoder = nn.Sequential(nn.Linear(10, 24), nn.ReLU(inplace=True), nn.Linear(24, 8))
memory = InstanceMemory(len(samples), 8)
optimizer = torch.optim.SGD(encoder.parameters(), lr=0.05, momentum=0.9)

for epoch in range(5):
    for indices in torch.randperm(len(samples)).split(12):
        view = samples[indices]
        view += 0.1 * torch.randn_like(view)
        loss = memory(F.normalize(encoder(view), dim=1), indices)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

print(f"final {loss.item():.6f}")
