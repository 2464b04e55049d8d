"""Replay priorities are computed with gradients on and stored, one whole graph for each transition.

Repair: Store numbers.

names = ["self.priorities", "priorities", "error"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(22)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class Memory:
    def __init__(self):
        self.items, self.priorities = [], []

    def add(self, item, error):
        self.items.append(item)
        self.priorities.append(error.abs() + 0.01)  #: blame

    def sample(self, n):
        weights = torch.tensor([p.item() for p in self.priorities])
        return torch.stack([self.items[i] for i in torch.multinomial(weights, n, True)])


q, memory = mlp(4, 1, 128), Memory()
opt = torch.optim.Adam(q.parameters())
for t in range(80):
    state = torch.randn(4)
    memory.add(state, q(state) - state[0])  #: broken blame
    #+ memory.add(state, (q(state) - state[0]).detach())
    batch = memory.sample(8)
    loss = F.mse_loss(q(batch), batch[:, :1])
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
