"""The latent is drawn with `sample`. Its log-probability is added to the loss, and does not weight it as REINFORCE
would.

Repair: Use `rsample`.

severity = "warning"
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Normal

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
    posterior = Normal(a(x), s.exp())
    #| posterior = torch.distributions.Independent(Normal(a(x), s.exp()), 1)
    z = posterior.sample()  #: broken blame
    #+ z = posterior.rsample()
    update(opt, F.mse_loss(b(z), x) + (posterior.log_prob(z).sum() - Normal(0.0, 1.0).log_prob(z).sum()))

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
