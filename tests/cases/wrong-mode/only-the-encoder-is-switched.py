"""The evaluation calls eval() on the encoder, and not on the head with its dropout.

Repair: Switch both.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
encoder = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU())
head = nn.Sequential(nn.Dropout(0.5), nn.Linear(16, 1))
opt = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.05)
x = torch.randn(200, 8)
for epoch in range(3):
    encoder.train(), head.train()
    for step in range(30):
        opt.zero_grad()
        F.mse_loss(head(encoder(x[:150])), x[:150, :1]).backward()
        opt.step()
    encoder.eval()
    #+ head.eval()
    with torch.no_grad():
        predictions = head(encoder(x[150:]))  #: blame
    error = F.mse_loss(predictions, x[150:, :1])
print(f"final {error.item():.6f}")
