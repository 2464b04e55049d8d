"""Each side of the divergence is stopped in turn, and the sample is straight-through.

notes = ["cut-gradient"]
"""

import torch
import torch.nn.functional as F
from torch import distributions as D
from torch import nn

torch.manual_seed(36)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


posterior, prior, decoder = mlp(4, 3), mlp(2, 3), mlp(3, 4)
opt = torch.optim.Adam([*posterior.parameters(), *prior.parameters(), *decoder.parameters()])


def kl(a, b):
    return D.kl_divergence(D.Categorical(logits=a), D.Categorical(logits=b)).mean().clamp(min=0.1)


for x in torch.randn(15, 8, 4):
    post, pri = posterior(x), prior(x[:, :2])
    dist = D.OneHotCategorical(logits=post)
    z = dist.sample() + dist.probs - dist.probs.detach()
    loss = F.mse_loss(decoder(z), x) + 0.8 * kl(post.detach(), pri) + 0.2 * kl(post, pri.detach())
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
