"""A moving average of the loss keeps its graph; with retain_graph=True the next step reaches updated weights.

Repair: Detach the value that enters the average and drop retain_graph.

error = "modified by an inplace operation"
names = ["self.scale", "scale"]
other_losses = [0.747646]
"""

import torch
from torch import nn

torch.manual_seed(10)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class Normalised:
    def __init__(self, fn):
        self.fn, self.scale = fn, 1.0

    def __call__(self, *args):
        value = self.fn(*args)
        self.scale = 0.9 * self.scale + 0.1 * value  #: broken blame
        #+ self.scale = 0.9 * self.scale + 0.1 * value.detach()
        return value / self.scale


@Normalised
def criterion(output, target):
    return (output - target).abs().mean()


model = mlp(4, 2)
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for x in torch.randn(6, 8, 4):
    opt.zero_grad()
    loss = criterion(model(x), x[:, :2])
    loss.backward(retain_graph=True)  #: broken
    #+ loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
