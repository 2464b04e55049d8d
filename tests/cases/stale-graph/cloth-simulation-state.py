"""The simulator's state object carries position and velocity from one control update to the next; only the position
is detached.

Repair: Detach the velocity too.

error = "Trying to backward through the graph a second time"
names = ["state.position", "state.velocity"]
"""

from dataclasses import dataclass

import torch
from torch import nn

torch.manual_seed(11)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


@dataclass
class State:
    position: torch.Tensor
    velocity: torch.Tensor


def advance(state, force, dt=0.1):
    state.velocity = state.velocity + dt * (force - state.position.sin())  #: blame
    state.position = state.position + dt * state.velocity


controller = mlp(2, 2)
opt = torch.optim.Adam(controller.parameters(), lr=0.01)
state = State(torch.randn(5, 2), torch.zeros(5, 2))
for horizon in range(6):
    state.position = state.position.detach()  #: blame
    #+ state.velocity = state.velocity.detach()
    for _ in range(4):
        advance(state, controller(state.position))  #: blame
    loss = state.position.square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
