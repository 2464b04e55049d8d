"""The power-iteration vectors are buffers refreshed in place (through out=) on each call; scoring a second batch
before backward overwrites the vectors saved by the first call.

Repair: Use clones of the vectors when computing the spectral norm.

error = "modified by an inplace operation"
names = ["self.u", "self.v", "u", "v"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


class BoundedLinear(nn.Linear):
    def __init__(self, n_in, n_out):
        super().__init__(n_in, n_out)
        self.register_buffer("u", F.normalize(torch.randn(n_out), dim=0))
        self.register_buffer("v", F.normalize(torch.randn(n_in), dim=0))

    def forward(self, x):
        if self.training:
            with torch.no_grad():
                F.normalize(self.weight.t() @ self.u, dim=0, out=self.v)  #: blame
                F.normalize(self.weight @ self.v, dim=0, out=self.u)  #: blame
        sigma = self.u @ (self.weight @ self.v)  #: broken blame
        #+ sigma = self.u.clone() @ (self.weight @ self.v.clone())
        return F.linear(x, self.weight / sigma, self.bias)


def hinge(critic, real, fake):
    return F.relu(1 - critic(real)).mean() + F.relu(1 + critic(fake)).mean()


torch.manual_seed(38)
critic = nn.Sequential(BoundedLinear(3, 10), nn.LeakyReLU(0.2, inplace=True), BoundedLinear(10, 1))
optimizer = torch.optim.Adam(critic.parameters(), lr=1e-2, betas=(0.0, 0.9))
for step in range(8):
    real, fake = torch.randn(16, 3).add_(1.0), torch.randn(16, 3)
    loss = hinge(critic, real, fake)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
