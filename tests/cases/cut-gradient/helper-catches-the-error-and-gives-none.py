"""The derivative is taken by a view that the network never saw. A helper catches the error, and its None then fails.

Repair: Feed the network the tensor that it is differentiated by.

error = "NoneType"
names = ["column", "x"]
says = ["was caught, and its missing result then caused the TypeError"]
"""

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)


def derivative(y, x):
    try:
        return torch.autograd.grad(y.sum(), x, create_graph=True)[0]
    except RuntimeError:
        return None


for step in range(4):
    places = torch.rand(16, requires_grad=True)
    column = places.unsqueeze(1)  #: blame
    height = net(places.unsqueeze(1))  #: broken
    #+ height = net(column)
    slope = derivative(height, column)
    loss = (slope - 1).square().mean() + height.square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
