"""Only the image is updated; the network's gradients pile up but no one applies them.
"""

import numpy as np
import torch
from torch import nn
from torch.autograd import Variable

torch.manual_seed(29)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


net, image = mlp(9, 5), torch.rand(1, 9).numpy()
for octave in range(3):
    x = Variable(torch.FloatTensor(image), requires_grad=True)
    for _ in range(6):
        loss = net(x).norm()
        loss.backward()
        x.data += 0.01 / np.abs(x.grad.data.numpy()).mean() * x.grad.data
        x.data = x.data.clamp(0, 1)
        x.grad.data.zero_()
    image = x.data.numpy() * 0.9

print(f"final {loss.item():.6f}")
