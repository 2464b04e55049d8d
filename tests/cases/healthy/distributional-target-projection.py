"""The projected distribution is a target, built in place from detached values.
"""

import copy

import torch
from torch import nn

torch.manual_seed(12)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


online, support = mlp(3, 5), torch.linspace(-1, 1, 5)
target, opt = copy.deepcopy(online), torch.optim.Adam(online.parameters())
for t, (s, following) in enumerate(torch.randn(20, 2, 8, 3)):
    p = target(following).softmax(1).data
    b = ((s[:, :1] + 0.9 * support).clamp(-1, 1) + 1) * 2
    low = b.floor().long().clamp(max=3)
    m = p.new(8, 5).zero_()
    m.scatter_add_(1, low, p * (low + 1 - b)).scatter_add_(1, low + 1, p * (b - low))
    loss = -(m * online(s).log_softmax(1)).sum(1).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if t % 5 == 0:
        target.load_state_dict(online.state_dict())

print(f"final {loss.item():.6f}")
