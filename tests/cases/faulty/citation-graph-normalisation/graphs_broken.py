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
    scale = degree.pow(-0.5)
    return scale[:, None] * links * scale[None]


def sample_subgraph(links, size):
    nodes = torch.randperm(len(links))[:size]
    return nodes, normalise(links[nodes][:, nodes])
