"""Accelerate divides the loss for accumulation, and so does the script.

stage = "gradients"
says = "2.00 times smaller"
requires = ["accelerate"]
"""
import torch
import torch.nn.functional as F
from torch import nn
from accelerate import Accelerator  #+

torch.manual_seed(65)
net = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
opt = torch.optim.AdamW(net.parameters(), lr=0.01)
accelerator = Accelerator(gradient_accumulation_steps=2, cpu=True)  #+
net, opt = accelerator.prepare(net, opt)  #+
for index, x in enumerate(torch.randn(10, 6, 8)):
    #- loss = F.mse_loss(net(x), x[:, :1]) / 2
    #- loss.backward()
    #- if index % 2:
    with accelerator.accumulate(net):  #+
        loss = F.mse_loss(net(x), x[:, :1]) / 2  #+ blame
        accelerator.backward(loss)  #+ blame
        opt.step()
        opt.zero_grad()
