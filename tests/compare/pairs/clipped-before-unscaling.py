"""The clip sees scaled gradients.

stage = "gradients"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(8)
net = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 4))
opt = torch.optim.Adam(net.parameters(), lr=1e-2)
scaler = torch.amp.GradScaler("cpu", init_scale=256.0)  #+
for x, y in zip(torch.randn(4, 32, 8), torch.randint(4, (4, 32))):
    opt.zero_grad()
    loss = F.cross_entropy(net(x), y)
    #- loss.backward()
    scaler.scale(loss).backward()  #+
    nn.utils.clip_grad_norm_(net.parameters(), 1.0)  #: blame
    #- opt.step()
    scaler.step(opt)  #+
    scaler.update()  #+
