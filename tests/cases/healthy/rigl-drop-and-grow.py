"""RigL. Hooks record the dense gradient and return a masked one. On rewiring steps the gradient chooses which
connections grow and the optimizer step is skipped, as in the paper; masks are applied after backward.
"""

import math

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

model = nn.Sequential(nn.Linear(10, 20), nn.ReLU(), nn.Linear(20, 3))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


class SparseWeight:
    def __init__(self, weight):
        self.weight, self.mask, self.dense_grad = weight, torch.rand_like(weight) < 0.3, None
        weight.data *= self.mask
        weight.register_hook(self)

    def __call__(self, grad):
        self.dense_grad = grad.clone()
        return grad * self.mask

    @torch.no_grad()
    def rewire(self, fraction):
        k = int(self.mask.sum().item() * fraction)
        drop = self.weight.abs().masked_fill(~self.mask, math.inf).view(-1).topk(k, largest=False).indices
        self.mask.view(-1)[drop] = False
        self.weight *= self.mask
        optimizer.state[self.weight]["momentum_buffer"] *= self.mask
        grow = self.dense_grad.abs().masked_fill(self.mask, -math.inf).reshape(-1).topk(k).indices
        self.mask.view(-1)[grow] = True


layers = [SparseWeight(model[0].weight), SparseWeight(model[2].weight)]
for step in range(1, 121):
    x = torch.randn(32, 10)
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x), x[:, :3].argmax(1))
    loss.backward()
    if step % 10 == 0 and step < 90:
        for layer in layers:
            layer.rewire(0.15 * (1 + math.cos(math.pi * step / 90)))
    else:
        optimizer.step()

print(f"final {loss.item():.6f}")
