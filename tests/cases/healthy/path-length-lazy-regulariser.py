"""The running mean is detached, and the regulariser has its own occasional update.
"""

import torch
from torch import nn

torch.manual_seed(27)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


mapping, synthesis = mlp(3, 4), mlp(4, 6)
opt, mean_length = torch.optim.Adam([*mapping.parameters(), *synthesis.parameters()]), 0
for i, z in enumerate(torch.randn(20, 8, 3)):
    loss = (synthesis(mapping(z)) - 1).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if i % 4 == 0:
        w = mapping(z)
        image = synthesis(w)
        (slope,) = torch.autograd.grad((image * torch.randn_like(image)).sum(), w, create_graph=True)
        lengths = slope.square().sum(1).sqrt()
        mean = mean_length + 0.01 * (lengths.mean() - mean_length)
        penalty = (lengths - mean).square().mean() + 0 * image[0, 0]
        mean_length = mean.detach()
        opt.zero_grad()
        penalty.backward()
        opt.step()

print(f"final {loss.item():.6f}")
