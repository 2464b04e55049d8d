"""The clip is written out."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(5)
net = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 1))
opt = torch.optim.RMSprop(net.parameters(), momentum=0.5)
for x in 3 * torch.randn(4, 12, 8):
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()
    #- nn.utils.clip_grad_norm_(net.parameters(), 0.5)
    norm = sum(p.grad.square().sum() for p in net.parameters()).sqrt()  #+
    for p in net.parameters():  #+
        p.grad = p.grad * min(1.0, 0.5 / norm.item())  #+
    opt.step()
