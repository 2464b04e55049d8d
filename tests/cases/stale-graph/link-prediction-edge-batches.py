"""The whole graph is encoded once per epoch, but a backward pass and an update follow every minibatch of edges.

Repair: Encode the graph inside the minibatch loop.

error = "Trying to backward through the graph a second time"
names = ["embeddings"]
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

torch.manual_seed(12)
adjacency = (torch.rand(12, 12) < 0.3).float()
spread = F.normalize(adjacency + torch.eye(12), p=1, dim=1)
attributes = torch.randn(12, 5)
pairs = DataLoader(torch.cartesian_prod(torch.arange(12), torch.arange(12)), batch_size=48, shuffle=True)
first, second = nn.Linear(5, 8), nn.Linear(8, 4)
optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()], lr=1e-2)


def encode():
    return second(spread @ first(spread @ attributes).relu())


for epoch in range(3):
    embeddings = encode()  #: broken blame
    for batch in pairs:
        #+ embeddings = encode()
        u, v = batch.T
        scores = (embeddings[u] * embeddings[v]).sum(1)  #: blame
        loss = F.binary_cross_entropy_with_logits(scores, adjacency[u, v])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(f"final {loss.item():.6f}")
