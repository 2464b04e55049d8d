"""Implicit differentiation of weight decay with a Neumann series. The training gradient's graph is retained for
Hessian-vector products, and the hyperparameter's gradient is assigned by hand; the inner loop rightly treats it as
constant.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(3)

x_train, x_val = torch.randn(20, 8), torch.randn(40, 8)
y_train, y_val = x_train[:, :1] + 0.5 * torch.randn(20, 1), x_val[:, :1]
model = nn.Linear(8, 1)
weights = list(model.parameters())
log_decay = torch.full((8,), -3.0, requires_grad=True)
inner_opt, hyper_opt = torch.optim.SGD(weights, lr=0.1), torch.optim.RMSprop([log_decay], lr=0.03)


def train_loss():
    return F.mse_loss(model(x_train), y_train) + (log_decay.exp() * model.weight**2).sum()


for outer in range(12):
    for inner in range(8):
        inner_opt.zero_grad()
        train_loss().backward()
        inner_opt.step()
    loss = F.mse_loss(model(x_val), y_val)
    v = total = torch.autograd.grad(loss, weights)
    d_train = torch.autograd.grad(train_loss(), weights, create_graph=True)
    for term in range(5):
        hv = torch.autograd.grad(d_train, weights, grad_outputs=v, retain_graph=True)
        v = [a - 0.1 * b for a, b in zip(v, hv)]
        total = [a + b for a, b in zip(total, v)]
    log_decay.grad = -0.1 * torch.autograd.grad(d_train, log_decay, grad_outputs=total)[0]
    hyper_opt.step()

print(f"final {loss.item():.6f}")
