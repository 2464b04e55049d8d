"""The coupling divides its network's output in place, and the network's last ReLU had saved it.

Advice: Have the network return a clone, or have the library divide out of place.

report = "https://github.com/bayesiains/nflows/issues/89"
pins = ["nflows==0.14"]
kinds = ["inplace-write"]
error = "modified by an inplace operation"
fault = ["coupling.py:475", "coupling.py:476"]
"""

import torch
from torch import nn

from harness import stand_in

stand_in("matplotlib")
from nflows.transforms import PiecewiseRationalQuadraticCouplingTransform as Coupling


class Conditioner(nn.Module):
    hidden_features = 16

    def __init__(self, inputs, outputs):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(inputs, 16), nn.ReLU(), nn.Linear(16, outputs), nn.ReLU())

    def forward(self, inputs, context=None):
        return self.layers(inputs)  #: blame


torch.manual_seed(0)
flow = Coupling([1, 0, 1, 0], Conditioner, tails="linear", tail_bound=3.0)
optimizer = torch.optim.Adam(flow.parameters())
for _ in range(10):
    latent, log_det = flow(torch.randn(16, 4))  #: blame
    loss = (latent.square().sum(1) / 2 - log_det).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
