"""Four micro-batches, each loss divided by 4, under Adam with clipping."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(1)
net = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.LayerNorm(32), nn.Linear(32, 5))
opt = torch.optim.Adam(net.parameters(), lr=1e-2)
for x, y in zip(torch.randn(5, 16, 8), torch.randint(5, (5, 16))):
    opt.zero_grad()
    #- F.cross_entropy(net(x), y).backward()
    for part, wanted in zip(x.split(4), y.split(4)):  #+
        (F.cross_entropy(net(part), wanted) / 4).backward()  #+
    nn.utils.clip_grad_norm_(net.parameters(), 0.5)
    opt.step()
