"""A validation in the middle of each short epoch leaves eval mode on, until the next epoch calls train().

Repair: Switch back after the validation.

says = ["the same happened after step"]
advises = ["directly after this evaluation"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(6, 24), nn.ReLU(), nn.Dropout(0.3), nn.Linear(24, 1))
opt = torch.optim.Adam(net.parameters(), lr=0.01)
held_out = torch.randn(32, 6)
for epoch in range(12):
    net.train()
    for batch in range(12):
        x = torch.randn(16, 6)
        loss = F.mse_loss(net(x), x[:, :1])
        opt.zero_grad()
        loss.backward()
        opt.step()
        if batch == 5:
        #| if batch == 5 and epoch > 8:
            net.eval()  #: blame
            with torch.no_grad():
                score = F.mse_loss(net(held_out), held_out[:, :1]).item()
            #+ net.train()
print(f"final {loss.item():.6f}")
