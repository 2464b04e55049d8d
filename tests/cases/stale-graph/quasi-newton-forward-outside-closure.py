"""The forward pass is outside the LBFGS closure, which is called several times.

Repair: Run the forward pass inside the closure.

error = "Trying to backward through the graph a second time"
names = ["fitted"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(9)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


def fit(model, x, y):
    opt = torch.optim.LBFGS(model.parameters(), max_iter=4)
    for _ in range(3):
        fitted = model(x)  #: broken blame

        def closure():
            opt.zero_grad()
            error = F.mse_loss(fitted, y)  # noqa: B023  #: broken blame
            #+ fitted = model(x)
            #+ error = F.mse_loss(fitted, y)
            error.backward()
            return error

        last = opt.step(closure)
    return last


x = torch.randn(20, 2)
loss = fit(mlp(2, 1), x, x.prod(1, keepdim=True))

print(f"final {loss.item():.6f}")
