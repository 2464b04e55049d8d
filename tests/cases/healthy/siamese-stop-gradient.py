"""SimSiam detaches each view's projection where it is the target, by design. The encoder learns through the
predictor, and the online probe is meant to leave it alone.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
encoder = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(inplace=True), nn.Linear(16, 6))
predictor = nn.Sequential(nn.Linear(6, 4), nn.ReLU(inplace=True), nn.Linear(4, 6))
probe = nn.Linear(6, 2)
optimizer = torch.optim.SGD(nn.ModuleList([encoder, predictor, probe]).parameters(), lr=0.05, momentum=0.9)


def distance(p, z):
    return -F.cosine_similarity(p, z.detach()).mean()


for x in torch.randn(12, 16, 8):
    z1, z2 = encoder(x + 0.2 * torch.randn_like(x)), encoder(x + 0.2 * torch.randn_like(x))
    loss = distance(predictor(z1), z2) / 2 + distance(predictor(z2), z1) / 2
    loss += F.cross_entropy(probe(z1.detach()), (x[:, 0] > 0).long())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
