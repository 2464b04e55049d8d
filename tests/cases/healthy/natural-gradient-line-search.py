"""Hessian-vector products reuse a retained graph before any weight changes; the update goes through flat vectors.
"""

import torch
from torch import nn

torch.manual_seed(11)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


policy = mlp(3, 2, 6)
params = list(policy.parameters())


def flat_grad(y, **options):
    return torch.cat([g.reshape(-1) for g in torch.autograd.grad(y, params, **options)])


for states in torch.randn(5, 20, 3):
    logp = policy(states).log_softmax(1)
    loss = -((logp - logp.detach()).exp() * logp.detach().exp() * states[:, :2]).sum(1).mean()
    g = flat_grad(loss, retain_graph=True)
    slope = flat_grad((logp.detach().exp() * (logp.detach() - logp)).sum(1).mean(), create_graph=True)
    x = torch.zeros_like(g)
    for _ in range(4):
        x += 0.2 * (g - flat_grad(slope @ x, retain_graph=True) - 0.1 * x)
    nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(params).data - x, params)

print(f"final {loss.item():.6f}")
