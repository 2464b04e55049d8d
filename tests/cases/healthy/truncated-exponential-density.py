"""The backward clamps its exponent on purpose, for stability.
"""

import torch
from torch import nn

torch.manual_seed(17)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class TruncExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.exp()

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0].clamp(-15, 15).exp()


field = mlp(3, 1)
opt = torch.optim.Adam(field.parameters(), lr=0.01)
for points in torch.randn(12, 4, 6, 3):
    gaps = torch.cat([torch.full((4, 5), 0.1), torch.full((4, 1), 1e10)], 1)
    alpha = 1 - (-TruncExp.apply(field(points).squeeze(-1)) * gaps).exp()
    weights = alpha * torch.cat([torch.ones(4, 1), 1 - alpha + 1e-10], 1).cumprod(1)[:, :-1]
    loss = ((weights * torch.arange(6)).sum(1) - 2).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
