"""The adjoint solver calls the dynamics with gradients off, and these dynamics differentiate an energy.

Advice: In Hamiltonian.forward, put the body under `with torch.enable_grad():`.

report = "https://github.com/rtqichen/torchdiffeq/issues/154"
pins = ["torchdiffeq==0.2.5"]
kinds = ["cut-gradient"]
error = "does not require grad and does not have a grad_fn"
"""

import torch
from torch import nn

from harness import stand_in

stand_in("scipy")
from torchdiffeq import odeint_adjoint


class Hamiltonian(nn.Module):
    def __init__(self):
        super().__init__()
        self.energy = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1, bias=False))

    def forward(self, time, state):
        state = state.clone().requires_grad_()
        energy = self.energy(state).sum()  #: blame
        (slope,) = torch.autograd.grad(energy, state, create_graph=True)
        return torch.stack([slope[:, 1], -slope[:, 0]], dim=1)


torch.manual_seed(0)
dynamics = Hamiltonian()
optimizer = torch.optim.Adam(dynamics.parameters())
times = torch.linspace(0, 1, 4)
for _ in range(10):
    start = torch.randn(8, 2)
    path = odeint_adjoint(dynamics, start, times, method="rk4")  #: blame
    loss = (path[-1] - start.flip(1) * torch.tensor([1.0, -1.0])).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
