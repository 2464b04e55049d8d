"""A deep equilibrium layer. The fixed point is found without a graph, one call re-attaches it, and a hook solves
the adjoint equation with repeated retained passes on a separate small graph, giving the implicit gradient.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(4)


class Equilibrium(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.inject, self.weight = nn.Linear(5, dim), nn.Parameter(0.1 * torch.randn(dim, dim))

    def f(self, z, x):
        return torch.tanh(z @ (0.9 * self.weight / self.weight.norm()) + self.inject(x))

    def forward(self, x):
        with torch.no_grad():
            z = x.new_zeros(len(x), len(self.weight))
            for _ in range(12):
                z = self.f(z, x)
        z = self.f(z, x)
        z0 = z.clone().detach().requires_grad_()
        f0 = self.f(z0, x)

        def backward_hook(grad):
            g = grad
            for _ in range(12):
                g = torch.autograd.grad(f0, z0, g, retain_graph=True)[0] + grad
            return g

        z.register_hook(backward_hook)
        return z


model = nn.Sequential(Equilibrium(10), nn.Linear(10, 3))
optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)
for step in range(30):
    x = torch.randn(24, 5)
    loss = F.cross_entropy(model(x), x[:, :3].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
