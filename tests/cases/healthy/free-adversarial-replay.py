"""One backward pass serves both the weights and the persistent perturbation.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Variable

torch.manual_seed(5)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


model, noise = mlp(4, 2), torch.zeros(8, 4)
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(8, 8, 4):
    for _ in range(3):
        delta = Variable(noise[: len(x)], requires_grad=True)
        shifted = x + delta
        shifted.clamp_(-2, 2).div_(2)
        loss = F.cross_entropy(model(shifted), (x[:, 0] > 0).long())
        opt.zero_grad()
        loss.backward()
        noise[: len(x)] += (0.05 * delta.grad.sign()).data
        noise.clamp_(-0.1, 0.1)
        opt.step()

print(f"final {loss.item():.6f}")
