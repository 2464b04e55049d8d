"""Micro-batches of different sizes, each weighted by its share."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(70)
net = nn.Sequential(nn.Embedding(9, 8), nn.Flatten(), nn.Linear(24, 9))
opt = torch.optim.Adam(net.parameters(), lr=0.05)
for ids in torch.randint(9, (5, 14, 4)):
    opt.zero_grad()
    #- F.cross_entropy(net(ids[:, :3]), ids[:, 3]).backward()
    for part in ids.split(4):  #+
        (F.cross_entropy(net(part[:, :3]), part[:, 3], reduction="sum") / 14).backward()  #+
    opt.step()
