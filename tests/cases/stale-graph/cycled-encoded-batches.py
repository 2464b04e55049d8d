"""itertools.cycle stores the generator's encoded batches, so the second lap backpropagates the same encoder graphs.

Repair: Cycle the raw batches and encode on the way out.

error = "Trying to backward through the graph a second time"
names = ["codes", "stream"]
"""

import itertools

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(6)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


encoder, head = mlp(6, 4), nn.Linear(4, 1)


def encoded(batches):
    for x in batches:
        yield encoder(x), x.sum(1, keepdim=True)  #: blame


raw = torch.randn(5, 8, 6)
stream = itertools.cycle(encoded(raw))  #: broken blame
#+ stream = encoded(itertools.cycle(raw))
opt = torch.optim.Adam([*encoder.parameters(), *head.parameters()], lr=0.01)
for step in range(12):
    codes, target = next(stream)  #: blame
    loss = F.mse_loss(head(codes), target)  #: blame
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
