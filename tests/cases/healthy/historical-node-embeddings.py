"""GNNAutoScale. Out-of-batch neighbours are read from a history of detached embeddings, which is the method's
approximation. The history is allocated empty and filled for every node before training.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(3)

N = 48
group = torch.arange(N) % 3
adjacency = (torch.rand(N, N) < 0.05 + 0.3 * (group[:, None] == group)).float() + torch.eye(N)
adjacency /= adjacency.sum(1, keepdim=True)
features = torch.randn(N, 6) + F.one_hot(group, 6)
conv1, conv2 = nn.Linear(6, 12), nn.Linear(12, 3)
optimizer = torch.optim.Adam([*conv1.parameters(), *conv2.parameters()], lr=2e-2)
history = torch.empty(N, 12)
partitions = torch.randperm(N).chunk(4)

with torch.no_grad():
    for part in partitions:
        history[part] = conv1(adjacency[part] @ features).relu_()


def push_and_pull(h, batch, others):
    history[batch] = h.detach()
    return torch.cat([h, history.index_select(0, others)])


for epoch in range(16):
    for i, batch in enumerate(partitions):
        others = torch.cat(partitions[:i] + partitions[i + 1 :])
        optimizer.zero_grad()
        h = push_and_pull(conv1(adjacency[batch] @ features).relu_(), batch, others)
        loss = F.cross_entropy(conv2(adjacency[batch][:, torch.cat([batch, others])] @ h), group[batch])
        loss.backward()
        optimizer.step()

print(f"final {loss.item():.6f}")
