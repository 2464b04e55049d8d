"""A static loss scale, taken out again before the update."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(9)
net = nn.Sequential(nn.Linear(8, 32), nn.ELU(), nn.Linear(32, 1))
opt = torch.optim.SGD(net.parameters(), lr=1e-2, momentum=0.9, nesterov=True, foreach=True)
for x in torch.randn(4, 32, 8):
    opt.zero_grad()
    #- F.mse_loss(net(x), x[:, :1]).backward()
    (F.mse_loss(net(x), x[:, :1]) * 1000).backward()  #+
    for p in net.parameters():  #+
        p.grad.div_(1000)  #+
    opt.step()
