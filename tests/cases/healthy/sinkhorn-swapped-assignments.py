"""The assignments are targets made under no_grad; prototypes are normalised before the forward pass and their
gradient dropped in warm-up.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(1)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


body, prototypes = mlp(5, 4), nn.Linear(4, 6, bias=False)
opt = torch.optim.SGD([*body.parameters(), *prototypes.parameters()], lr=0.1)


@torch.no_grad()
def sinkhorn(scores):
    q = (scores / 0.1).exp()
    for _ in range(3):
        q /= q.sum(0, keepdim=True)
        q /= q.sum(1, keepdim=True)
    return q


for it, x in enumerate(torch.randn(20, 12, 5)):
    with torch.no_grad():
        prototypes.weight.copy_(F.normalize(prototypes.weight.data.clone(), dim=1))
    a, b = (prototypes(F.normalize(body(x + 0.1 * torch.randn_like(x)))) for _ in range(2))
    loss = F.cross_entropy(a / 0.2, sinkhorn(b)) + F.cross_entropy(b / 0.2, sinkhorn(a))
    opt.zero_grad()
    loss.backward()
    if it < 8:
        prototypes.weight.grad = None
    opt.step()

print(f"final {loss.item():.6f}")
