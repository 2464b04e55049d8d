"""A Linear becomes a 1x1 convolution, and two heads become one."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(88)
#- mix = nn.Linear(4, 6)
mix = nn.Conv1d(4, 6, 1)  #+
heads = nn.ModuleList([nn.Linear(6, 1), nn.Linear(6, 3)])
head = nn.Linear(6, 4)
head.load_state_dict({key: torch.cat([each.state_dict()[key] for each in heads]) for key in ("weight", "bias")})
#- opt = torch.optim.Adam([*mix.parameters(), *heads.parameters()])
opt = torch.optim.Adam([*mix.parameters(), *head.parameters()])  #+
for x in torch.randn(4, 12, 5, 4):
    #- out = torch.cat([each(mix(x).tanh()) for each in heads], -1)
    out = head(mix(x.mT).mT.tanh())  #+
    opt.zero_grad()
    F.mse_loss(out, x).backward()
    opt.step()
