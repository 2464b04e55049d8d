"""A new evaluation leaves dropout off from step 2.

stage = "forward"
"""
import torch
import torch.nn.functional as F
from torch import nn

def evaluate(net, x):  #+
    net.eval()  #+ blame
    with torch.no_grad():  #+
        return net(x).mean()  #+

torch.manual_seed(23)
net = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(0.3), nn.Linear(16, 1))
opt = torch.optim.Adam(net.parameters())
for x in torch.randn(4, 10, 8):
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()  #: blame
    opt.step()
    evaluate(net, x)  #+ blame
