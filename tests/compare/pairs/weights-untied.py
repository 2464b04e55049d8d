"""The head no longer shares the embedding's weight, though it starts with its values.

stage = "weights"
also_accept = ["gradients"]
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(21)
embed, head = nn.Embedding(12, 8), nn.Linear(8, 12, bias=False)
#- head.weight = embed.weight
head.weight = nn.Parameter(embed.weight.detach().clone())  #+ blame
net = nn.Sequential(embed, nn.Tanh(), head)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for ids in torch.randint(12, (4, 20)):
    opt.zero_grad()
    F.cross_entropy(net(ids), ids.roll(1)).backward()
    opt.step()
