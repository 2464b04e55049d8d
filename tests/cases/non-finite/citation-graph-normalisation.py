"""One sampled subgraph has a node with no neighbours, whose degree to the power -1/2 is infinite; the normalised
adjacency is then NaN.

Repair: Clamp the degree to at least one.

names = ["scale", "degree", "adjacency"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

from graphs_broken import citation_graph, sample_subgraph  #: broken
#+ from graphs_fixed import citation_graph, sample_subgraph


class GraphLayer(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.own = nn.Linear(inputs, outputs)
        self.neighbours = nn.Linear(inputs, outputs, bias=False)

    def forward(self, x, adjacency):
        return self.own(x) + adjacency @ self.neighbours(x)


torch.manual_seed(37)
links, words, topic = citation_graph(60)
layers = nn.ModuleList([GraphLayer(6, 12), GraphLayer(12, 3)])
optimizer = torch.optim.Adam(layers.parameters(), lr=1e-2)

for step in range(20):
    nodes, adjacency = sample_subgraph(links, 20)
    hidden = F.relu(layers[0](words[nodes], adjacency))
    loss = F.cross_entropy(layers[1](hidden, adjacency), topic[nodes])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")


#== graphs_broken.py -> graphs_fixed.py
import torch
import torch.nn.functional as F


def citation_graph(size):
    topic = torch.randint(3, (size,))
    chance = torch.where(topic[:, None] == topic, 0.45, 0.1)
    upper = torch.bernoulli(chance).triu(1)
    words = F.one_hot(topic, 6) + 0.7 * torch.randn(size, 6)
    return upper + upper.t(), words, topic


def normalise(links):
    degree = links.sum(1)
    scale = degree.pow(-0.5)  #: broken blame
    #+ scale = degree.clamp(min=1).pow(-0.5)
    return scale[:, None] * links * scale[None]  #: blame


def sample_subgraph(links, size):
    nodes = torch.randperm(len(links))[:size]
    return nodes, normalise(links[nodes][:, nodes])
