"""Each weight has an optimizer of its own, which steps from a hook."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(66)
net = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
#- opt = torch.optim.Adam(net.parameters(), lr=0.01)
opts = {p: torch.optim.Adam([p], lr=0.01) for p in net.parameters()}  #+
for p in opts:  #+
    p.register_post_accumulate_grad_hook(lambda p: opts[p].step() or opts[p].zero_grad())  #+
for x in torch.randn(5, 12, 8):
    F.mse_loss(net(x), x[:, :1]).backward()
    #- opt.step()
    #- opt.zero_grad()
