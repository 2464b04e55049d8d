"""Reptile. The meta-model never sees a backward pass: its .grad is set to the difference from a task-adapted copy.
The inner Adam's state is carried from task to task on purpose.
"""

import copy

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(1)
np.random.seed(1)

meta = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1))
meta_optimizer = torch.optim.SGD(meta.parameters(), lr=0.5)
state = None

for task in range(20):
    amplitude, phase = np.random.uniform(0.5, 2), np.random.uniform(0, np.pi)
    net = copy.deepcopy(meta)
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-2, betas=(0.0, 0.999))
    if state is not None:
        optimizer.load_state_dict(state)
    for inner in range(4):
        x = torch.empty(10, 1).uniform_(-3, 3)
        loss = F.mse_loss(net(x), amplitude * torch.sin(x + phase))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    state = optimizer.state_dict()
    for p, adapted in zip(meta.parameters(), net.parameters()):
        if p.grad is None:
            p.grad = torch.zeros(p.size())
        p.grad.data.zero_()
        p.grad.data.add_(p.data - adapted.data)
    meta_optimizer.step()

print(f"final {loss.item():.6f}")
