"""The update takes a closure, as under Lightning."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(52)
net = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.AdamW(net.parameters())
for x in torch.randn(5, 10, 8):
    def closure():
        opt.zero_grad()
        F.mse_loss(net(x), x[:, :1]).backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.1)

    #- closure()
    #- opt.step()
    opt.step(closure)  #+
