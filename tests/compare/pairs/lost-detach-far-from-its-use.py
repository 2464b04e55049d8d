"""A `detach()` is lost two operations before the value is used.

stage = "gradients"
says = "cut"
"""
import torch
from torch import nn

torch.manual_seed(0)
coarse, fine = nn.Linear(4, 5), nn.Linear(4, 4)
opt = torch.optim.SGD([*coarse.parameters(), *fine.parameters()], lr=0.1)
for x in torch.randn(5, 3, 4):
    guess = coarse(x)
    #- places = guess.sigmoid().detach()
    places = guess.sigmoid()  #+ blame
    ordered = places.cumsum(-1)
    gaps = ordered[:, 1:] - ordered[:, :-1]
    loss = guess.square().mean() + (fine(gaps) - x).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
