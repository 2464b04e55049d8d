"""A new random draw changes the order in which the loader shuffles.

stage = "inputs"
"""
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(25)
data = TensorDataset(torch.randn(64, 8), torch.randint(3, (64,)))
net = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3))
opt = torch.optim.Adam(net.parameters())
preview = torch.randperm(64)[:4]  #+
for x, y in DataLoader(data, batch_size=8, shuffle=True):  #: blame
    opt.zero_grad()
    F.cross_entropy(net(x), y).backward()
    opt.step()
