"""Stein variational gradient descent. The particles' .grad is assigned from two autograd.grad calls; one kernel
argument and the median bandwidth are constants, as the update rule requires.
"""

import numpy as np
import torch

torch.manual_seed(2)

particles = torch.randn(20, 2, requires_grad=True)
optimizer = torch.optim.Adagrad([particles], lr=0.3)


def log_prob(x):
    return -0.5 * x[:, 0] ** 2 - 2 * (x[:, 1] - 0.5 * x[:, 0] ** 2) ** 2


def rbf(X, Y):
    squared = (X[:, None] - Y[None]).pow(2).sum(-1)
    h = np.median(squared.detach().cpu().numpy()) / np.log(len(X) + 1)
    return (-squared / (1e-8 + h.item())).exp()


def phi(X):
    X = X.detach().requires_grad_(True)
    score = torch.autograd.grad(log_prob(X).sum(), X)[0]
    K = rbf(X, X.detach())
    grad_K = -torch.autograd.grad(K.sum(), X)[0]
    return (K.detach() @ score + grad_K) / len(X)


for step in range(120):
    optimizer.zero_grad()
    particles.grad = -phi(particles)
    optimizer.step()

loss = -log_prob(particles).mean()
print(f"final {loss.item():.6f}")
