"""SwAV. Prototypes are renormalised before the forward pass and their gradients are dropped for the first
iterations on purpose. Sinkhorn codes are targets, and the queue stores detached embeddings.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

encoder = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(inplace=True), nn.Linear(16, 6))
prototypes = nn.Linear(6, 5, bias=False)
optimizer = torch.optim.SGD([*encoder.parameters(), prototypes.weight], lr=0.05, momentum=0.9)
queue = torch.zeros(2, 32, 6)


@torch.no_grad()
def sinkhorn(scores):
    Q = torch.exp(scores / 0.05).t()
    Q /= Q.sum()
    for _ in range(3):
        Q /= Q.sum(1, keepdim=True) * Q.shape[0]
        Q /= Q.sum(0, keepdim=True) * Q.shape[1]
    return (Q * Q.shape[1]).t()


for iteration in range(60):
    with torch.no_grad():
        prototypes.weight.copy_(F.normalize(prototypes.weight.data.clone(), dim=1))
    x = torch.randn(16, 8)
    embedding = F.normalize(encoder(x.repeat(2, 1) + 0.1 * torch.randn(32, 8)), dim=1)
    output = prototypes(embedding).view(2, 16, 5)
    embedding = embedding.detach().view(2, 16, 6)
    loss = 0
    for crop in range(2):
        with torch.no_grad():
            out = output[crop].detach()
            if iteration >= 2:
                out = torch.cat([queue[crop] @ prototypes.weight.t(), out])
            queue[crop, 16:] = queue[crop, :-16].clone()
            queue[crop, :16] = embedding[crop]
            q = sinkhorn(out)[-16:]
        loss -= (q * F.log_softmax(output[1 - crop] / 0.1, dim=1)).sum(1).mean() / 2
    optimizer.zero_grad()
    loss.backward()
    if iteration < 30:
        prototypes.weight.grad = None
    optimizer.step()

print(f"final {loss.item():.6f}")
