"""Gradients are cleared before the attack, whose own backward passes then add to the weights' gradients.

Repair: Clear after the attack.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(31)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


def attack(model, x, y):
    delta = torch.zeros_like(x, requires_grad=True)
    for _ in range(3):
        margin = -model(x + delta).gather(1, y[:, None]).sum()
        margin.backward()  #: blame
        delta.data = (delta.data + 0.05 * delta.grad.sign()).clamp(-0.1, 0.1)
        delta.grad.zero_()
    return (x + delta).detach()


model = mlp(4, 2)
opt = torch.optim.SGD(model.parameters(), lr=0.01)
for x in torch.randn(15, 8, 4):
    y = (x[:, 0] > 0).long()
    #+ adversarial = attack(model, x, y)
    opt.zero_grad()  #: blame
    adversarial = attack(model, x, y)  #: broken blame
    loss = F.cross_entropy(model(adversarial), y)
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
