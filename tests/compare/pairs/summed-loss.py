"""The loss is summed, where it was averaged.

stage = "gradients"
also_accept = ["forward"]
says = "10.00 times larger"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(51)
net = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3))
opt = torch.optim.Adam(net.parameters())
for x, y in zip(torch.randn(4, 10, 8), torch.randint(3, (4, 10))):
    opt.zero_grad()
    #- loss = F.cross_entropy(net(x), y)
    scores = net(x).log_softmax(-1)  #+
    loss = -scores.gather(1, y[:, None]).sum()  #+ blame
    loss.backward()
    opt.step()
