"""torch.func computes the gradients that backward did."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(38)
net = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.Adam(net.parameters(), lr=0.01)
for x in torch.randn(5, 10, 8):
    opt.zero_grad()
    #- F.mse_loss(net(x), x[:, :1]).backward()
    weights = {name: p.detach() for name, p in net.named_parameters()}  #+
    grads = torch.func.grad(lambda w: F.mse_loss(torch.func.functional_call(net, w, x), x[:, :1]))(weights)  #+
    for name, p in net.named_parameters():  #+
        p.grad = grads[name]  #+
    opt.step()
