"""Some gradients are zeros: for one step in an adapter that starts at 0, or for good behind a factor of 0 or attention
over one key. The other weights are unused.

notes = ["cut-gradient"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x, y = torch.randn(16, 4), torch.randn(16, 4)
a, b = mlp(), mlp()
s = nn.Parameter(torch.tensor(0.0))
opt = torch.optim.SGD([*a.parameters(), *b.parameters(), s], 0.05)
down, up, spare = nn.Parameter(torch.randn(4, 2)), nn.Parameter(torch.zeros(2, 4)), mlp()
opt.add_param_group({"params": [down, up, *spare.parameters()]})
for step in range(5):
    hidden = a(x) + s
    update(opt, F.mse_loss(b(hidden + x @ down @ up), y))
    #| update(opt, F.mse_loss(b(hidden + 0.0 * spare(x)), y))
    #| update(opt, F.mse_loss(b((spare(x)[:, None] @ y[:, :, None]).softmax(-1)[:, 0] * hidden), y))

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters(), *spare.parameters()]):.6f}")
