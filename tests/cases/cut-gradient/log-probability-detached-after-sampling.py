"""Sampling rightly has no gradient, but the log-probability is detached too, so the policy never learns.

Repair: Take the `detach` out.

severity = "warning"
"""

import torch
from torch import nn
from torch.distributions import Categorical

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x = torch.randn(16, 4)
a, b = mlp(), mlp()
s = nn.Parameter(torch.tensor(0.0))
opt = torch.optim.SGD([*a.parameters(), *b.parameters(), s], 0.05)
for step in range(4):
    choice = Categorical(logits=a(x))
    with torch.set_grad_enabled(True):
    #| with torch.set_grad_enabled(False):
        picked = choice.sample()
    reward = x.gather(1, picked[:, None])[:, 0]
    log_prob = choice.log_prob(picked).detach()  #: broken blame
    #+ log_prob = choice.log_prob(picked)
    update(opt, ((reward - b(x)[:, 0] - s).square() - reward * log_prob).mean())

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
