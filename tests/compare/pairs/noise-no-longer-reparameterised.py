"""`sample` takes the place of a reparameterised draw.

stage = "gradients"
also_accept = ["forward"]
"""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(79)
encoder, decoder = nn.Linear(8, 6), nn.Linear(3, 8)
opt = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()])
for x in torch.randn(4, 12, 8):
    mean, log_std = encoder(x).chunk(2, 1)
    #- z = mean + log_std.exp() * torch.randn_like(mean)
    z = torch.distributions.Normal(mean, log_std.exp()).sample()  #+ blame
    loss = F.mse_loss(decoder(z), x) + (mean**2 + (2 * log_std).exp() - 2 * log_std).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
