"""The new leaf is only the point at which the decoder's Jacobian is taken. The encoder learns from the other term.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(16, 4)
enc, dec = mlp(), mlp()
opt = torch.optim.Adam([*enc.parameters(), *dec.parameters()])
for step in range(10):
    z = enc(x)
    z0 = z.detach().requires_grad_()
    _, j = torch.autograd.functional.vjp(dec, z0, torch.randn(16, 4), create_graph=True)
    loss = F.mse_loss(dec(z), x) + j.pow(2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
