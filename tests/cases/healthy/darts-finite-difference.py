"""Second-order DARTS. The weights are nudged through .data between complete forward and backward passes to estimate
a Hessian-vector product, then restored. Architecture gradients left by the weight pass are overwritten before use.
"""

import copy

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(2)

ops = nn.ModuleList([nn.Sequential(nn.Linear(4, 4), act) for act in (nn.ReLU(), nn.Tanh())] + [nn.Identity()])
network = nn.ModuleDict({"ops": ops, "head": nn.Linear(4, 1)})
virtual = copy.deepcopy(network)
alpha = nn.Parameter(1e-3 * torch.randn(3))
weights, XI = list(network.parameters()), 0.05
w_optim, a_optim = torch.optim.SGD(weights, lr=XI), torch.optim.Adam([alpha], lr=1e-2, betas=(0.5, 0.999))


def criterion(net, x):
    mixed = sum(w * op(x) for w, op in zip(alpha.softmax(0), net["ops"]))
    return F.mse_loss(net["head"](mixed), x[:, :1].abs())


def nudge(vector, amount):
    for p, v in zip(weights, vector):
        p.data.add_(v, alpha=amount)


for step in range(25):
    train, valid = torch.randn(2, 24, 4)
    gradients = torch.autograd.grad(criterion(network, train), weights)
    with torch.no_grad():
        for w, vw, g in zip(weights, virtual.parameters(), gradients):
            vw.copy_(w - XI * g)
    d_alpha, *d_w = torch.autograd.grad(criterion(virtual, valid), [alpha, *virtual.parameters()])
    R = 0.01 / torch.cat([g.reshape(-1) for g in d_w]).norm().item()
    nudge(d_w, R)
    (plus,) = torch.autograd.grad(criterion(network, train), alpha)
    nudge(d_w, -2 * R)
    (minus,) = torch.autograd.grad(criterion(network, train), alpha)
    nudge(d_w, R)
    alpha.grad = d_alpha - XI * (plus - minus) / (2 * R)
    a_optim.step()
    w_optim.zero_grad()
    loss = criterion(network, train)
    loss.backward()
    nn.utils.clip_grad_norm_(weights, 5.0)
    w_optim.step()

print(f"final {loss.item():.6f}")
