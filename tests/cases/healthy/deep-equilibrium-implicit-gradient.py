"""The fixed point is found under no_grad. One more step attaches it to the graph, and a hook runs nested passes
over a separate, retained graph to solve for the implicit gradient.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(46)


class Equilibrium(nn.Module):
    def __init__(self):
        super().__init__()
        self.inject, self.recur = nn.Linear(4, 8), nn.Linear(8, 8, bias=False)

    def cell(self, z, x):
        return torch.tanh(0.5 * self.recur(z) + self.inject(x))

    def forward(self, x):
        z = x.new_zeros(len(x), 8)
        with torch.no_grad():
            for _ in range(12):
                z = self.cell(z, x)
        z = self.cell(z, x)
        point = z.detach().clone().requires_grad_()
        image = self.cell(point, x)

        def solve(grad):
            adjoint = grad
            for _ in range(8):
                adjoint = grad + torch.autograd.grad(image, point, adjoint, retain_graph=True)[0]
            return adjoint

        z.register_hook(solve)
        return z


model = nn.Sequential(Equilibrium(), nn.Linear(8, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for x in torch.randn(8, 12, 4):
    loss = F.mse_loss(model(x), x[:, :1].sin())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
