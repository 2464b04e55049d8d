"""An Embedding with max_norm renormalises its weight in place on every lookup, and the lookup comes after the whole
weight matrix was used (and saved) by a projection.

Repair: Project a clone of the weight (or do the lookup first).

error = "modified by an inplace operation"
names = ["self.entities.weight", "entities.weight", "self.entities"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

ENTITIES, RELATIONS = 12, 3


class LinkPredictor(nn.Module):
    def __init__(self, dim=6):
        super().__init__()
        self.entities = nn.Embedding(ENTITIES, dim, max_norm=1.0)  #: blame
        self.relations = nn.Embedding(RELATIONS, dim)
        self.as_tail = nn.Linear(dim, dim, bias=False)

    def forward(self, heads, relations):
        candidates = self.as_tail(self.entities.weight)  #: broken blame
        #+ candidates = self.as_tail(self.entities.weight.clone())
        query = self.entities(heads) * self.relations(relations)  #: blame
        return query @ candidates.t()


def make_triples(n):
    heads, relations = torch.randint(ENTITIES, (n,)), torch.randint(RELATIONS, (n,))
    return torch.stack([heads, relations, (heads + relations + 1) % ENTITIES], dim=1)


torch.manual_seed(37)
model = LinkPredictor()
optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)
triples = make_triples(48)
for epoch in range(3):
    for batch in triples.split(16):
        heads, relations, tails = batch.unbind(1)
        loss = F.cross_entropy(model(heads, relations), tails)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(f"final {loss.item():.6f}")
