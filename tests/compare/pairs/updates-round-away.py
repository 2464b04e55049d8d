"""With the weights in bfloat16, a norm's gain of 1 can't move by a thousandth.

stage = "update"
names = ["norm"]
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(100)
body, norm = nn.Linear(8, 32), nn.LayerNorm(32)
dtype = torch.float32
dtype = torch.bfloat16  #+
opt = torch.optim.Adam([*body.to(dtype).parameters(), *norm.to(dtype).parameters()], lr=1e-3)
for x in torch.randn(4, 32, 8).to(dtype):
    opt.zero_grad()
    F.mse_loss(norm(body(x)), x.repeat(1, 4)).backward()
    opt.step()
