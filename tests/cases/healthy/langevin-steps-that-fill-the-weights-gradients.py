"""The passes that move the samples also leave gradients on the weights, and those are cleared before the training
pass.
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


e = mlp(2, 1)
opt = torch.optim.Adam(e.parameters())
for i in range(8):
    x = torch.randn(5, 2, requires_grad=True)
    for k in range(4):
        e(x).sum().backward()
        x.data -= 0.1 * x.grad
        x.grad.zero_()
    opt.zero_grad()
    (e(torch.randn(5, 2)).mean() - e(x.detach()).mean()).backward()
    opt.step()

print(f"final {sum(p.norm().item() for p in e.parameters()):.6f}")
