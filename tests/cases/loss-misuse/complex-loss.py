"""`backward` is called on a complex number.

Repair: Sum the magnitudes.

error = "only for real scalar outputs"
says = ["complex"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(6, 4)
spectrum = torch.fft.fft(mlp()(x))
spectrum.sum().backward()  #: broken blame
#+ spectrum.abs().sum().backward()
print(f"final {spectrum.abs().sum().item():.6f}")
