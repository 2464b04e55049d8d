"""bfloat16 comes with a learning rate that is 3% higher.

stage = "update"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(12)
net = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 4))
#- opt = torch.optim.Adam(net.parameters(), lr=1e-2)
opt = torch.optim.Adam(net.parameters(), lr=1.03e-2)  #+ blame
for x, y in zip(torch.randn(4, 32, 8), torch.randint(4, (4, 32))):
    opt.zero_grad()
    #- loss = F.cross_entropy(net(x), y)
    with torch.autocast("cpu", dtype=torch.bfloat16):  #+
        loss = F.cross_entropy(net(x), y)  #+
    loss.backward()
    opt.step()
