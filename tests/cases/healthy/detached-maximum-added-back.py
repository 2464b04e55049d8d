"""A stable log-sum-exp. The maximum is subtracted and added back, so it needs no gradient.
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


model = mlp(4, 5)
opt = torch.optim.Adam(model.parameters())
for i in range(8):
    z = model(torch.randn(4))
    c = z.max().detach()
    #| c = z.max().item()
    loss = c + (z - c).exp().sum().log() - z[0]
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
