"""The accumulation recipe in the library's FAQ clears the gradients on the iteration that steps, before its backward
pass, so each step sees only the last of its four batches.

Advice: Call zero_grad() right after optimizer.step().

report = "https://github.com/pytorch/ignite/issues/583"
pins = ["pytorch-ignite==0.4.7"]
kinds = ["stale-grad"]
"""

import torch
from ignite.engine import Engine
from torch import nn

from harness import confirm

EVERY = 4
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
batches = [(x, x.sum(1, keepdim=True)) for x in torch.randn(16, 8, 6)]


def update(engine, batch):
    x, y = batch
    due = engine.state.iteration % EVERY == 0
    if due:
        optimizer.zero_grad()  #: blame
    error = model(x) - y
    loss = error.square().mean() / EVERY
    loss.backward()
    if due:
        optimizer.step()
    return error.detach()


state = Engine(update).run(batches, max_epochs=3)
confirm(lambda: torch.allclose(model[2].bias.grad, 2 * state.output.mean() / EVERY))
