"""The layer is in a plain list, and the optimizer is given its weights by hand.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import Adam

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def train(opt, loss, steps=30):
    for _ in range(steps):
        opt.zero_grad()
        loss().backward()
        opt.step()


x, y = torch.randn(16, 4), torch.randn(16, 4)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.layers = nn.Linear(4, 4), [mlp()]


net = Net()
opt = Adam([*net.parameters(), *net.layers[0].parameters()])
train(opt, lambda: F.mse_loss(net.head(net.layers[0](x)), y))
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
