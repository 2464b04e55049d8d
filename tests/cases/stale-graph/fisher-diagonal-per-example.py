"""Each example's log-likelihood is backpropagated in turn through one batched forward pass without retaining it.

Repair: Pass retain_graph=True.

error = "Trying to backward through the graph a second time"
names = ["log_likelihoods", "row"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(12)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


def fisher(model, x, y):
    log_likelihoods = model(x).log_softmax(1)[range(len(x)), y]
    totals = [torch.zeros_like(p) for p in model.parameters()]
    for row in log_likelihoods:
        grads = torch.autograd.grad(row, list(model.parameters()))  #: broken blame
        #+ grads = torch.autograd.grad(row, list(model.parameters()), retain_graph=True)
        for total, g in zip(totals, grads):
            total += g**2 / len(x)
    return [(p.detach().clone(), f) for p, f in zip(model.parameters(), totals)]


model, anchors = mlp(4, 3), []
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for task in range(2):
    x, y = torch.randn(10, 4), torch.randint(3, (10,))
    for _ in range(8):
        loss = F.cross_entropy(model(x), y)
        for p, (old, f) in zip(model.parameters(), anchors):
            loss = loss + (f * (p - old) ** 2).sum()
        opt.zero_grad()
        loss.backward()
        opt.step()
    anchors = fisher(model, x, y)

print(f"final {loss.item():.6f}")
