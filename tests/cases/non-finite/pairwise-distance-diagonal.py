"""The distance matrix takes the square root of its zero diagonal. The loss is finite and ignores the diagonal, but
backward divides zero by zero there.

Repair: Add a small constant under the root.

names = ["distances", "squared"]
"""

import torch
from mining_broken import hardest_triplets  #: broken
#+ from mining_fixed import hardest_triplets
from torch import nn

torch.manual_seed(7)
embedder = nn.Sequential(nn.Linear(8, 12), nn.ReLU(), nn.Linear(12, 4))
optimizer = torch.optim.Adam(embedder.parameters(), lr=1e-2)
people = torch.arange(4).repeat_interleave(3)
looks = torch.randn(4, 8)

for step in range(6):
    loss = hardest_triplets(embedder(looks[people] + torch.randn(12, 8)), people)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")


#== mining_broken.py -> mining_fixed.py



def hardest_triplets(vectors, labels, margin=0.3):
    squared = (vectors[:, None] - vectors[None]).pow(2).sum(-1)
    distances = squared.sqrt()  #: broken blame
    #+ distances = (squared + 1e-12).sqrt()
    same = labels[:, None] == labels[None]
    furthest_match = (distances * same).max(1).values
    nearest_other = (distances + 1e3 * same).min(1).values
    return (furthest_match - nearest_other + margin).relu().mean()
