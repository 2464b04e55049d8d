"""zero_grad is named without parentheses, so gradients add up for ever.

Repair: Call it.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(29)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class Learner:
    def __init__(self, model):
        self.model, self.opt = model, torch.optim.Adam(model.parameters(), lr=0.01)

    def one_batch(self, x):
        self.opt.zero_grad  # noqa: B018  #: broken blame
        #+ self.opt.zero_grad()
        loss = F.mse_loss(self.model(x), x[:, :1])
        loss.backward()  #: blame
        self.opt.step()  #: blame
        return loss


learner = Learner(mlp(4, 1))
for x in torch.randn(25, 8, 4):
    loss = learner.one_batch(x)

print(f"final {loss.item():.6f}")
