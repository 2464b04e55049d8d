"""The four micro-batch mean losses are accumulated without dividing by 4, so every gradient is 4 times too large.

stage = "gradients"
also_accept = ["forward"]
says = "every gradient is 4.00 times larger"
"""
import torch
import torch.nn.functional as F
from torch import nn


def sales_history(days):
    calendar = torch.randn(days, 9)
    loaves = calendar[:, :3].sum(1, keepdim=True) + 0.5 * calendar[:, 3:4].abs()
    return calendar, loaves


def run_batch(net, opt, calendar, loaves):
    opt.zero_grad()
    #- loss = F.mse_loss(net(calendar), loaves)
    #- loss.backward()
    seen = []  #+
    for part, wanted in zip(calendar.chunk(4), loaves.chunk(4)):  #+
        loss = F.mse_loss(net(part), wanted)  #+ blame
        loss.backward()  #+ blame
        seen.append(loss.item())  #+
    opt.step()
    #- return loss.item()
    return sum(seen) / len(seen)  #+


torch.manual_seed(11)
calendar, loaves = sales_history(160)
net = nn.Sequential(nn.Linear(9, 24), nn.Tanh(), nn.Linear(24, 1))
opt = torch.optim.Adam(net.parameters(), lr=3e-3)
for start in range(0, 160, 32):
    last = run_batch(net, opt, calendar[start:start + 32], loaves[start:start + 32])
print("final", last)
