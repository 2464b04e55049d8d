"""The inner learning rates are computed once per meta-batch, but each task is back-propagated on its own, so the
second task reaches the softplus graph freed by the first.

Repair: Compute the rates for each task.

error = "Trying to backward through the graph a second time"
names = ["rates"]
"""

import torch
import torch.nn.functional as F

torch.manual_seed(5)
TASKS = 3
weights = [torch.randn(1, 20) * 0.5, torch.zeros(20), torch.randn(20, 1) * 0.2, torch.zeros(1)]
weights = [w.requires_grad_() for w in weights]
raw_rates = torch.full((len(weights),), -4.0, requires_grad=True)
meta_opt = torch.optim.Adam(weights + [raw_rates], lr=1e-2)


def predict(params, x):
    return torch.tanh(x @ params[0] + params[1]) @ params[2] + params[3]


def sample_task():
    amplitude, phase = 0.5 + torch.rand(1), 3 * torch.rand(1)
    x = 6 * torch.rand(16, 1) - 3
    y = amplitude * torch.sin(x + phase)
    return (x[:8], y[:8]), (x[8:], y[8:])


def adapt(params, rates, x, y):
    grads = torch.autograd.grad(F.mse_loss(predict(params, x), y), params, create_graph=True)
    return [p - rates[i] * g for i, (p, g) in enumerate(zip(params, grads))]  #: blame


for meta_step in range(6):
    meta_opt.zero_grad()
    rates = F.softplus(raw_rates)  #: broken blame
    for _ in range(TASKS):
        #+ rates = F.softplus(raw_rates)
        support, (query_x, query_y) = sample_task()
        fast = adapt(weights, rates, *support)  #: blame
        query_loss = F.mse_loss(predict(fast, query_x), query_y) / TASKS
        query_loss.backward()  #: blame
    meta_opt.step()

print(f"final {query_loss.item():.6f}")
