"""L-BFGS, with the loss written another way."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(95)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
x = torch.randn(30, 4)
opt = torch.optim.LBFGS(net.parameters(), max_iter=4, line_search_fn="strong_wolfe")

def closure():
    opt.zero_grad()
    #- loss = F.mse_loss(net(x), x[:, :1].sin())
    loss = (net(x) - x[:, :1].sin()).square().sum() / 30  #+
    loss.backward()
    return loss

for _ in range(5):
    opt.step(closure)
