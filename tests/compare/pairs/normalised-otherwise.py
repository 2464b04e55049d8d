"""The data is scaled over all features, where it was by feature.

stage = "inputs"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(27)
raw = torch.randn(40, 8) * torch.arange(1, 9)
#- xs = (raw - raw.mean(0)) / raw.std(0)
xs = (raw - raw.mean()) / raw.std()  #+ blame
net = nn.Sequential(nn.Flatten(), nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))
opt = torch.optim.Adam(net.parameters())
for x, y in zip(xs.split(10), raw[:, :1].split(10)):  #: blame
    opt.zero_grad()
    F.mse_loss(net(x), y).backward()  #: blame
    opt.step()
