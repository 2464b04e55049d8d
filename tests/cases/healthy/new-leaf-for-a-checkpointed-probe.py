"""The probe must not train the encoder. Its input requires a gradient only because a reentrant checkpoint needs that.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
c = torch.randint(4, (16,))
enc, head = mlp(), mlp()
opt = torch.optim.Adam([*enc.parameters(), *head.parameters()])
for step in range(10):
    h = enc(x)
    probe = checkpoint(head, h.detach().requires_grad_(), use_reentrant=True)
    loss = F.mse_loss(h, y) + F.cross_entropy(probe, c)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
