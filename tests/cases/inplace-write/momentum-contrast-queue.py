"""The negatives' matmul saves the queue buffer (detach() shares its storage and version), and the new keys are
written into that buffer before backward.

Repair: Multiply by a clone of the queue.

error = "modified by an inplace operation"
names = ["self.queue", "queue"]
"""

import copy

import torch
import torch.nn as nn
import torch.nn.functional as F


class Contrast(nn.Module):
    def __init__(self, dim=6, capacity=32):
        super().__init__()
        self.online = nn.Sequential(nn.Linear(10, 16), nn.ReLU(inplace=True), nn.Linear(16, dim))
        self.slow = copy.deepcopy(self.online).requires_grad_(False)
        self.register_buffer("queue", F.normalize(torch.randn(capacity, dim), dim=1))
        self.cursor = 0

    @torch.no_grad()
    def keys_for(self, view):
        for slow, fast in zip(self.slow.parameters(), self.online.parameters()):
            slow.lerp_(fast, 0.01)
        return F.normalize(self.slow(view), dim=1)

    @torch.no_grad()
    def push(self, keys):
        self.queue[self.cursor:self.cursor + len(keys)] = keys  #: blame
        self.cursor = (self.cursor + len(keys)) % len(self.queue)

    def forward(self, first, second):
        queries, keys = F.normalize(self.online(first), dim=1), self.keys_for(second)
        positive = (queries * keys).sum(1, keepdim=True)
        negative = queries @ self.queue.detach().t()  #: broken blame
        #+ negative = queries @ self.queue.clone().t()
        logits = torch.cat([positive, negative], dim=1)
        logits /= 0.2
        self.push(keys)  #: blame
        return logits


torch.manual_seed(36)
model = Contrast()
optimizer = torch.optim.SGD(model.online.parameters(), lr=0.05)
for x in torch.randn(6, 8, 10):
    logits = model(x + 0.1 * torch.randn_like(x), x + 0.1 * torch.randn_like(x))
    loss = F.cross_entropy(logits, torch.zeros(8, dtype=torch.long))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
