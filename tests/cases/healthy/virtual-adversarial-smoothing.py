"""The probing pass's weight gradients are cleared before the real pass, and the reference prediction is a target.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(6)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


model = mlp(4, 3)
opt = torch.optim.Adam(model.parameters(), lr=0.01)


def smoothness(x):
    with torch.no_grad():
        reference = model(x).softmax(1)
    d = F.normalize(torch.randn_like(x)).requires_grad_()
    F.kl_div(model(x + 0.1 * d).log_softmax(1), reference, reduction="batchmean").backward()
    direction = F.normalize(d.grad)
    model.zero_grad()
    return F.kl_div(model(x + direction).log_softmax(1), reference, reduction="batchmean")


for x in torch.randn(15, 8, 4):
    opt.zero_grad()
    loss = smoothness(torch.randn(8, 4)) + F.cross_entropy(model(x), x[:, :3].argmax(1))
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
