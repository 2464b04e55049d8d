"""The latent is sampled without a graph. Weight decay still gives every weight of the encoder a gradient.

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
    mean = a(x)
    z = Normal(mean, 1.0).sample()  #: broken blame
    #| z = torch.normal(mean, 1.0)
    #+ z = Normal(mean, 1.0).rsample()
    decay = sum(p.square().sum() for p in a.parameters())
    update(opt, F.mse_loss(b(z - s), x) + mean.square().mean() + 1e-3 * decay)

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
