"""A contrastive loss sees only the negatives of its own micro-batch.

stage = "forward"
also_accept = ["gradients"]
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(72)
net = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 6))
opt = torch.optim.Adam(net.parameters())

def contrast(x, y):
    a, b = F.normalize(net(x), dim=1), F.normalize(net(y), dim=1)
    scores = a @ b.t() / 0.2  #: blame
    return F.cross_entropy(scores, torch.arange(len(x)))  #: blame

for x, y in torch.randn(4, 2, 12, 8):
    opt.zero_grad()
    #- contrast(x, y).backward()
    for parts in zip(x.chunk(2), y.chunk(2)):  #+
        (contrast(*parts) / 2).backward()  #+ blame
    opt.step()
