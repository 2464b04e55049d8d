"""The derivative is taken without create_graph, so the loss made from it has no graph.

Repair: Pass create_graph=True.

error = "does not require grad and does not have a grad_fn"
names = ["slope", "energy"]
notes = ["cut-gradient"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(30)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class Hamiltonian(nn.Module):
    def __init__(self):
        super().__init__()
        self.energy = mlp(2, 1)

    def forward(self, state):
        state = state.clone().requires_grad_()
        energy = self.energy(state).sum()
        slope = torch.autograd.grad(energy, state, retain_graph=True)[0]  #: broken blame
        #+ slope = torch.autograd.grad(energy, state, create_graph=True)[0]
        return torch.stack([slope[:, 1], -slope[:, 0]], 1)


model = Hamiltonian()
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for state in torch.randn(6, 10, 2):
    loss = F.mse_loss(model(state), state.flip(1) * torch.tensor([1.0, -1.0]))
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
