"""A hand-written optimizer updates the trunk after the first head's pass, before the second head's loss is
backpropagated.

Repair: Update once after both passes.

error = "modified by an inplace operation"
names = ["trunk", "trunk.2.weight"]
"""

import itertools

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(15)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class Momentum:
    def __init__(self, params):
        self.params = list(params)
        self.speed = [torch.zeros_like(p) for p in self.params]

    @torch.no_grad()
    def apply(self):
        for p, v in zip(self.params, self.speed):
            if p.grad is not None:
                p.sub_(v.mul_(0.9).add_(p.grad), alpha=0.02)  #: blame
                p.grad = None


trunk, age, smile = mlp(5, 6), nn.Linear(6, 1), nn.Linear(6, 1)
solver = Momentum(itertools.chain(trunk.parameters(), age.parameters(), smile.parameters()))
for x in torch.randn(6, 8, 5):
    shared = trunk(x)
    age_loss = F.l1_loss(age(shared), x[:, :1])
    loss = F.binary_cross_entropy_with_logits(smile(shared), (x[:, 1:2] > 0).float())
    age_loss.backward(retain_graph=True)
    solver.apply()  #: broken blame
    loss.backward()
    solver.apply()

print(f"final {loss.item():.6f}")
