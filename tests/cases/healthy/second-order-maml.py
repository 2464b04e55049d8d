"""The inner gradients keep their graphs, the fast weights are new tensors, and each task's backward pass
accumulates into one outer update.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call

torch.manual_seed(45)
model = nn.Sequential(nn.Linear(1, 12), nn.Tanh(), nn.Linear(12, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)


def task_loss(weights, phase):
    x = torch.rand(8, 1) * 4
    return F.mse_loss(functional_call(model, weights, x), torch.sin(x + phase))


for step in range(6):
    optimizer.zero_grad()
    for phase in torch.rand(3):
        fast = dict(model.named_parameters())
        for _ in range(2):
            grads = torch.autograd.grad(task_loss(fast, phase), list(fast.values()), create_graph=True)
            fast = {name: w - 0.05 * g for (name, w), g in zip(fast.items(), grads)}
        loss = task_loss(fast, phase)
        (loss / 3).backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
