"""MeanFlow. The regression target comes from a forward-mode derivative of the network itself and is stop-gradient
by definition, as is the adaptive weight.
"""

import numpy as np
import torch
import torch.nn as nn

torch.manual_seed(0)
np.random.seed(0)


class Velocity(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 24), nn.SiLU(), nn.Linear(24, 2))

    def forward(self, z, r, t):
        return self.net(torch.cat([z, t, t - r], dim=1))


model = Velocity()
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
for step in range(30):
    x = torch.randn(32, 2).sign() + 0.1 * torch.randn(32, 2)
    times = np.sort(np.random.rand(32, 2).astype(np.float32), axis=1)
    times[:16, 0] = times[:16, 1]
    r, t = torch.from_numpy(times).split(1, dim=1)
    noise = torch.randn_like(x)
    z, v = (1 - t) * x + t * noise, noise - x
    u, dudt = torch.autograd.functional.jvp(
        model, (z, r, t), (v, torch.zeros_like(r), torch.ones_like(t)), create_graph=True
    )
    error = (u - (v - (t - r) * dudt).detach()).pow(2).mean(1)
    loss = (error / (error.detach() + 1e-3).sqrt()).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
