"""The inner update of a meta-learner drops its second derivatives.

stage = "gradients"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(103)
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.Adam(net.parameters())
for support, query in torch.randn(5, 2, 10, 4):
    inner = F.mse_loss(net(support), support[:, :1])
    #- slopes = torch.autograd.grad(inner, list(net.parameters()), create_graph=True)
    slopes = torch.autograd.grad(inner, list(net.parameters()))  #+ blame
    fast = {name: p - 0.1 * slope for (name, p), slope in zip(net.named_parameters(), slopes)}  #: blame
    opt.zero_grad()
    F.mse_loss(torch.func.functional_call(net, fast, query), query[:, :1]).backward()
    opt.step()
