"""EDM2. Each layer renormalises its weight in place at the start of its only forward call of the step, before
anything saves it. The zero-initialised gain blocks other gradients at first on purpose, and the averaged copy is
updated after backward.
"""

import copy
import math

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(2)


def normalize(w):
    return w / (1e-4 + w.norm(dim=1, keepdim=True) / math.sqrt(w.shape[1]))


class MPLinear(nn.Module):
    def __init__(self, n_in, n_out):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(n_out, n_in))

    def forward(self, x, gain=1):
        if self.training:
            with torch.no_grad():
                self.weight.copy_(normalize(self.weight))
        return x @ (normalize(self.weight) * (gain / math.sqrt(x.shape[1]))).t()


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last, self.logvar = MPLinear(4, 24), MPLinear(24, 2), MPLinear(2, 1)
        self.out_gain = nn.Parameter(torch.zeros([]))

    def forward(self, x, sigma):
        c_in, code = (sigma**2 + 1).rsqrt(), torch.cat([sigma.log() / 4, torch.ones_like(sigma)], 1)
        out = self.last(F.silu(self.first(torch.cat([c_in * x, code], 1))) / 0.596, gain=self.out_gain)
        return c_in**2 * x + sigma * c_in * out, self.logvar(code)


net = Denoiser()
ema = copy.deepcopy(net).eval().requires_grad_(False)
optimizer = torch.optim.Adam(net.parameters(), lr=2e-2)
for step in range(1, 61):
    x, sigma = torch.randn(32, 2).sign(), (torch.randn(32, 1) - 0.4).exp()
    optimizer.zero_grad(set_to_none=True)
    denoised, logvar = net(x + sigma * torch.randn_like(x), sigma)
    loss = ((1 + sigma**-2) / logvar.exp() * (denoised - x) ** 2 + logvar).mean()
    loss.backward()
    for p in net.parameters():
        torch.nan_to_num(p.grad, nan=0, posinf=0, neginf=0, out=p.grad)
    optimizer.step()
    with torch.no_grad():
        for slow, fast in zip(ema.parameters(), net.parameters()):
            slow.lerp_(fast, 1 - (1 - 1 / step) ** 7.94)

print(f"final {loss.item():.6f}")
