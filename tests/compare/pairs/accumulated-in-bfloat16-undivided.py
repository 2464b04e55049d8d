"""bfloat16 and two micro-batches, whose losses are not divided.

stage = "gradients"
also_accept = ["forward"]
says = "every gradient is"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(118)
net = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.LayerNorm(32), nn.Linear(32, 4))
opt = torch.optim.Adam(net.parameters())
for x, y in zip(torch.randn(4, 32, 8), torch.randint(4, (4, 32))):
    opt.zero_grad()
    #- F.cross_entropy(net(x), y).backward()
    for part, wanted in zip(x.chunk(2), y.chunk(2)):  #+
        with torch.autocast("cpu"):  #+
            loss = F.cross_entropy(net(part), wanted)  #+ blame
        loss.backward()  #+ blame
    opt.step()
