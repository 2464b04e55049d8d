"""The graph propagation runs once per epoch and all of the epoch's minibatches index into its result, so the second
minibatch finds its graph freed.

Repair: Propagate for each minibatch.

error = "Trying to backward through the graph a second time"
names = ["users", "items", "mixed"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

USERS, SONGS = 12, 20


class LightGraph(nn.Module):
    def __init__(self, plays, layers=2):
        super().__init__()
        self.embedding = nn.Embedding(USERS + SONGS, 8)
        self.layers = layers
        links = torch.zeros(USERS + SONGS, USERS + SONGS)
        links[plays[:, 0], USERS + plays[:, 1]] = 1
        links = links + links.t()
        scale = links.sum(1).clamp(min=1).rsqrt()
        self.register_buffer("adjacency", scale[:, None] * links * scale)

    def propagate(self):
        hops = [self.embedding.weight]
        for _ in range(self.layers):
            hops.append(self.adjacency @ hops[-1])
        mixed = torch.stack(hops).mean(0)
        return mixed[:USERS], mixed[USERS:]


def train_epoch(model, optimizer, plays):
    users, items = model.propagate()  #: broken blame
    total = 0.0
    for batch in plays[torch.randperm(len(plays))].split(16):
        #+ users, items = model.propagate()
        negatives = torch.randint(SONGS, (len(batch),))
        margin = (users[batch[:, 0]] * (items[batch[:, 1]] - items[negatives])).sum(1)  #: blame
        loss = -F.logsigmoid(margin).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item() * len(batch)
    return total / len(plays)


torch.manual_seed(7)
plays = torch.stack([torch.randint(USERS, (64,)), torch.randint(SONGS, (64,))], dim=1)
model = LightGraph(plays)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
history = [train_epoch(model, optimizer, plays) for _ in range(3)]
print(f"final {history[-1]:.6f}")
