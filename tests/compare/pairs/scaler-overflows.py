"""GradScaler leaves out the first update, so the runs are out of step.

outcome = "unknown"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(8)
net = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 1))
opt = torch.optim.SGD(net.parameters(), lr=1e-2)
#- scaler = torch.amp.GradScaler("cpu", init_scale=16.0)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**19)  #+
for x in torch.randn(12, 32, 8):
    opt.zero_grad()
    with torch.autocast("cpu", dtype=torch.float16):
        loss = F.mse_loss(net(x), x[:, :1])
    scaler.scale(loss).backward()
    scaler.step(opt)
    scaler.update()
