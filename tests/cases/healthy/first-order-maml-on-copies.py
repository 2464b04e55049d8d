"""Each task trains a deep copy with a throwaway optimizer. The copy's last gradient is handed to the original by
assignment, so no backward pass ever reaches the outer optimizer's parameters.
"""

import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(23)
model = nn.Sequential(nn.Linear(1, 12), nn.Tanh(), nn.Linear(12, 1))
outer = torch.optim.Adam(model.parameters(), lr=1e-2)


def backward_on_task(learner, phase):
    x = torch.rand(8, 1) * 4
    loss = F.mse_loss(learner(x), torch.sin(x + phase))
    learner.zero_grad()
    loss.backward()
    return loss.item()


for step in range(6):
    outer.zero_grad()
    for phase in torch.rand(2):
        learner = copy.deepcopy(model)
        inner = torch.optim.SGD(learner.parameters(), lr=0.05)
        for _ in range(2):
            backward_on_task(learner, phase)
            inner.step()
        query_loss = backward_on_task(learner, phase)
        for slow, fast in zip(model.parameters(), learner.parameters()):
            slow.grad = fast.grad.clone() if slow.grad is None else slow.grad + fast.grad
    outer.step()
print(f"final {query_loss:.6f}")
