"""SGD's weight decay takes the place of a penalty in the loss: the same updates from other gradients."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(87)
net = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 1))
#- opt = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
opt = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9, weight_decay=0.02)  #+
for x in torch.randn(4, 12, 8):
    opt.zero_grad()
    loss = F.mse_loss(net(x), x[:, :1])
    #- loss = loss + 0.01 * sum(p.square().sum() for p in net.parameters())
    loss.backward()
    opt.step()
