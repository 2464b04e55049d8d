"""The pairwise distance matrix has zeros on its diagonal, where the square root's derivative is infinite. The loss
is finite, but the gradient is NaN.

Repair: Clamp the squared distances to a small positive value.

names = ["distances", "squared"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


def pairwise(embeddings):
    squared = (embeddings[:, None] - embeddings[None]).pow(2).sum(-1)
    return squared.sqrt()  #: broken blame
    #+ return squared.clamp(min=1e-12).sqrt()


def batch_hard(embeddings, identity, margin=0.3):
    distances = pairwise(embeddings)
    same = identity[:, None] == identity[None]
    hardest_positive = (distances * same).amax(1)
    hardest_negative = distances.masked_fill(same, float("inf")).min(1).values
    return F.relu(hardest_positive - hardest_negative + margin).mean()


def sample(people, count=4, shots=3):
    identity = torch.randperm(len(people))[:count].repeat_interleave(shots)
    return people[identity] + 0.8 * torch.randn(len(identity), people.size(1)), identity


torch.manual_seed(33)
people = torch.randn(10, 12)
model = nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 6))
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
for step in range(10):
    crops, identity = sample(people)
    loss = batch_hard(F.normalize(model(crops), dim=1), identity)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
