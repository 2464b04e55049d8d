"""The teacher's moving average has its two shares swapped.

stage = "update"
"""
import torch
import torch.nn.functional as F
from torch import nn
import copy

torch.manual_seed(53)
student = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4))
teacher = copy.deepcopy(student).requires_grad_(False)
opt = torch.optim.Adam(student.parameters(), lr=0.01)
for x in torch.randn(5, 10, 8):
    opt.zero_grad()
    F.mse_loss(student(x + torch.randn_like(x)), teacher(x)).backward()
    opt.step()
    with torch.no_grad():
        for slow, fast in zip(teacher.parameters(), student.parameters()):
            #- slow.mul_(0.99).add_(fast, alpha=0.01)
            slow.lerp_(fast, 0.99)  #+ blame
