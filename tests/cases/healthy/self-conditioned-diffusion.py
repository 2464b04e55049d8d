"""The first estimate is deliberately made without gradients.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(15)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


net = mlp(5, 2)
opt = torch.optim.Adam(net.parameters())
for step, x in enumerate(torch.randn(20, 8, 2)):
    t = torch.rand(8, 1)
    noisy, guess = t.sqrt() * x + (1 - t).sqrt() * torch.randn_like(x), torch.zeros_like(x)
    if step % 2:
        with torch.no_grad():
            guess = net(torch.cat([noisy, guess, t], 1)).detach_()
    loss = F.mse_loss(net(torch.cat([noisy, guess, t], 1)), x)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
