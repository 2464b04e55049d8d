"""The last micro-batch is smaller and counts as much.

stage = "gradients"
also_accept = ["forward"]
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(71)
net = nn.Sequential(nn.Embedding(9, 8), nn.Flatten(), nn.Linear(24, 9))
opt = torch.optim.Adam(net.parameters(), lr=0.05)
for ids in torch.randint(9, (5, 14, 4)):
    opt.zero_grad()
    #- F.cross_entropy(net(ids[:, :3]), ids[:, 3]).backward()
    for part in ids.split(4):  #+
        scores = net(part[:, :3])  #+
        loss = F.cross_entropy(scores, part[:, 3]) / 4  #+ blame
        loss.backward()  #+ blame
    opt.step()
