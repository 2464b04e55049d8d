"""The encoder's gradients are cleared after backward and before its step, so it never learns.

Repair: Clear both before backward.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(32)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


encoder, decoder = mlp(6, 2), mlp(2, 6)
enc_opt, dec_opt = torch.optim.Adam(encoder.parameters(), lr=0.01), torch.optim.Adam(decoder.parameters(), lr=0.01)


def train(x):
    dec_opt.zero_grad()
    #+ enc_opt.zero_grad()
    loss = F.mse_loss(decoder(encoder(x)), x)
    loss.backward()
    dec_opt.step()
    enc_opt.zero_grad()  #: broken blame
    enc_opt.step()
    return loss


for x in torch.randn(20, 8, 6):
    loss = train(x)

print(f"final {loss.item():.6f}")
