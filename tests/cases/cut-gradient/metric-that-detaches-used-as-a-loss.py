"""A metric that detaches its input is also used as the loss. Its other caller needs the cut.

Repair: Compute the loss without the metric.

error = "does not require grad and does not have a grad_fn"
remedy = "none"
advises = ["^.*Don't remove the cut itself"]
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


def score(guess):
    return F.mse_loss(guess.detach(), y)


guess = a(x)
score(guess)
loss = 2 * score(guess)  #: broken blame
#+ loss = 2 * F.mse_loss(guess, y)
update(opt, loss)
print(f"final {loss.item():.6f}")
