"""The rounding no longer passes its gradient straight through.

stage = "gradients"
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(80)
encoder, decoder = nn.Linear(8, 6), nn.Linear(6, 8)
opt = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()])
for x in torch.randn(4, 12, 8):
    z = 4 * encoder(x)
    #- code = z + (z.round() - z).detach()
    code = z.round()  #+ blame
    loss = F.mse_loss(decoder(code), x) + 0.01 * z.square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
