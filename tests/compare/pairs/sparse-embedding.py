"""The embedding's gradient is sparse, and the model in float64."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(56)
#- net = nn.Sequential(nn.EmbeddingBag(50, 8), nn.Linear(8, 2))
net = nn.Sequential(nn.EmbeddingBag(50, 8, sparse=True), nn.Linear(8, 2)).double()  #+
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for ids in torch.randint(50, (4, 6, 3)):
    opt.zero_grad()
    F.cross_entropy(net(ids), ids[:, 0] % 2).backward()
    opt.step()
