"""A flow with Glow's ActNorm and a piecewise-linear spline. Empty parameters get a data-dependent initialisation
before use, and the empty outputs are covered in full by two complementary masks.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(4)


class ActNorm(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.loc, self.log_scale = nn.Parameter(torch.empty(dim)), nn.Parameter(torch.empty(dim))
        self.initialized = False

    def forward(self, x):
        if not self.initialized:
            self.loc.data.copy_(-x.mean(0))
            self.log_scale.data.copy_(-x.std(0).log())
            self.initialized = True
        return (x + self.loc) * self.log_scale.exp(), self.log_scale.sum()


def spline(x, logits, bound=2.0):
    inside = x.abs() < bound
    y, logdet = torch.empty_like(x), torch.empty_like(x)
    y[~inside], logdet[~inside] = x[~inside], 0.0
    pdf = logits[inside].softmax(-1)
    cdf = pdf.cumsum(-1)
    cdf[..., -1] = 1.0
    cdf = F.pad(cdf, (1, 0))
    position = (x[inside, None] + bound) / (2 * bound) * 6
    index = position.floor().long().clamp(max=5)
    mass = pdf.gather(1, index)
    y[inside] = (cdf.gather(1, index) + (position - index) * mass)[:, 0] * 2 * bound - bound
    logdet[inside] = (6 * mass[:, 0]).log()
    return y, logdet


norm, conditioner = ActNorm(2), nn.Sequential(nn.Linear(1, 12), nn.Tanh(), nn.Linear(12, 6))
optimizer = torch.optim.Adam([*norm.parameters(), *conditioner.parameters()], lr=1e-2)
for step in range(40):
    x = torch.randn(64, 2)
    x[:, 1] = x[:, 0] ** 2 + 0.3 * x[:, 1]
    h, logdet = norm(x)
    z, spline_logdet = spline(h[:, 1], conditioner(h[:, :1]))
    loss = (0.5 * (h[:, 0] ** 2 + z**2) - spline_logdet - logdet).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
