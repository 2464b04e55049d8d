"""A generator yields from inside no_grad and is left suspended, so gradients stay off for the training that
follows.

Repair: Leave no_grad before yielding.

error = "does not require grad and does not have a grad_fn"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(32)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


model = mlp(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.05)


def previews():
    while True:
        with torch.no_grad():  #: blame
            sample = model(torch.ones(1, 4))
            yield sample  #: broken
        #+ yield sample


preview = previews()
for step, x in enumerate(torch.randn(16, 8, 4), 1):
    loss = F.mse_loss(model(x), x[:, :1])
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 10 == 0:
        print("preview", next(preview).item())  #: blame

print(f"final {loss.item():.6f}")
