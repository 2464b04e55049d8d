import torch
import torch.nn as nn
import torch.nn.functional as F

from graphs_broken import citation_graph, sample_subgraph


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
