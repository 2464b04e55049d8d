"""The adjoint's backward differentiates with respect to every parameter of the vector field, so it fails when the field
is frozen to tune only the encoder before it.

Advice: Pass `sensitivity="autograd"` to NeuralODE. Or delete the line that freezes the field, which the optimizer
doesn't hold anyway. The library should leave frozen parameters out at sensitivity.py:64.

report = "https://github.com/DiffEqML/torchdyn/issues/168"
pins = ["torchdyn==1.0.6"]
kinds = ["cut-gradient"]
error = "does not require grad"
fault = ["sensitivity.py:64"]
"""

import torch
from torch import nn

from harness import stand_in

stand_in("torchcde", "torchsde", "scipy")
from torchdyn.core import NeuralODE

torch.manual_seed(0)
encoder = nn.Linear(5, 2)
field = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2))
dynamics = NeuralODE(field, solver="rk4", sensitivity="adjoint")  #: blame
times = torch.linspace(0, 1, 4)


def fit(parameters):
    optimizer = torch.optim.Adam(parameters)
    for _ in range(4):
        recordings = torch.randn(8, 5)
        _, latents = dynamics(encoder(recordings), times)  #: blame
        loss = (latents[-1] - recordings[:, :2]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


fit([*encoder.parameters(), *field.parameters()])
field.requires_grad_(False)  #: blame
fit(encoder.parameters())
