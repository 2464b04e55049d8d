"""GradNorm. The task weights' gradient from the main loss is cleared and replaced by that of the balancing loss,
whose target is a constant by definition. The graph is retained for the norm gradients, and the only step follows
all passes.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(3)

shared = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 12), nn.Tanh())
towers = nn.ModuleList(nn.Linear(12, 1) for _ in range(2))
task_weights = nn.Parameter(torch.ones(2))
optimizer = torch.optim.Adam([task_weights, *shared.parameters(), *towers.parameters()], lr=5e-3)

for t in range(60):
    x = torch.randn(32, 6)
    h = shared(x)
    task_loss = torch.stack([F.mse_loss(towers[i](h)[:, 0], s * x[:, i].tanh()) for i, s in enumerate((1, 5))])
    if t == 0:
        initial_task_loss = task_loss.data.numpy().copy()
    loss = (task_weights * task_loss).sum()
    optimizer.zero_grad()
    loss.backward(retain_graph=True)
    task_weights.grad.data = task_weights.grad.data * 0.0
    norms = []
    for i in range(2):
        (gygw,) = torch.autograd.grad(task_loss[i], shared[2].weight, retain_graph=True)
        norms.append(torch.norm(task_weights[i] * gygw))
    norms = torch.stack(norms)
    ratio = task_loss.data.numpy() / initial_task_loss
    constant_term = torch.tensor(norms.data.numpy().mean() * (ratio / ratio.mean()) ** 0.12)
    task_weights.grad = torch.autograd.grad((norms - constant_term).abs().sum(), task_weights)[0]
    optimizer.step()
    task_weights.data = task_weights.data * 2 / task_weights.data.sum()

print(f"final {loss.item():.6f}")
