"""The whole loss is compiled, and smooths its labels.

stage = "forward"
also_accept = ["gradients"]
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(54)
net = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3))
opt = torch.optim.Adam(net.parameters())

@torch.compile(backend="aot_eager")  #+
def loss_of(x, y):
    #- return F.cross_entropy(net(x), y)
    return F.cross_entropy(net(x), y, label_smoothing=0.1)  #+ blame

for x, y in zip(torch.randn(4, 10, 8), torch.randint(3, (4, 10))):
    opt.zero_grad()
    loss = loss_of(x, y)  #: blame
    loss.backward()
    opt.step()
