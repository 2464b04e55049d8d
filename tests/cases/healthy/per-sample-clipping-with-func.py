"""The parameters are detached on purpose, because torch.func differentiates its own copies. The clipped, noised
mean is assigned to .grad, and backward is never called.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call, grad_and_value, vmap

torch.manual_seed(12)
model = nn.Sequential(nn.Linear(5, 10), nn.Tanh(), nn.Linear(10, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)


def sample_loss(weights, x, y):
    return F.cross_entropy(functional_call(model, weights, x[None]), y[None])


for x in torch.randn(10, 16, 5):
    weights = {name: p.detach() for name, p in model.named_parameters()}
    grads, losses = vmap(grad_and_value(sample_loss), in_dims=(None, 0, 0))(weights, x, (x[:, 0] > 0).long())
    norms = torch.cat([g.flatten(1) for g in grads.values()], dim=1).norm(dim=1)
    factors = (1 / norms).clamp(max=1)
    for name, p in model.named_parameters():
        p.grad = (torch.tensordot(factors, grads[name], dims=1) + 0.1 * torch.randn_like(p)) / len(x)
    optimizer.step()
print(f"final {losses.mean().item():.6f}")
