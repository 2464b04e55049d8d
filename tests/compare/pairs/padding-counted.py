"""The padding is no longer ignored by the loss.

stage = "forward"
also_accept = ["gradients"]
"""
import torch
from torch import nn

torch.manual_seed(78)
net = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 9))
#- criterion = nn.CrossEntropyLoss(ignore_index=0)
criterion = nn.CrossEntropyLoss()  #+ blame
opt = torch.optim.Adam(net.parameters())
for ids in torch.randint(9, (4, 6, 11)):
    opt.zero_grad()
    loss = criterion(net(ids[:, :-1]).transpose(1, 2), ids[:, 1:])  #: blame
    loss.backward()
    opt.step()
