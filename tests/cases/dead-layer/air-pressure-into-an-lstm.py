"""Readings around 1013 saturate every gate of the LSTM.

Repair: Standardise them.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
rnn, head = nn.LSTM(2, 16, batch_first=True), nn.Linear(16, 1)
opt = torch.optim.Adam([*rnn.parameters(), *head.parameters()], lr=3e-3)
for i in range(150):
    z = torch.randn(32, 5, 2)
    x = z
    x = 1013 + 5 * z  #: broken blame
    out = head(rnn(x)[0][:, -1])  #: blame
    loss = F.mse_loss(out, z[:, -1, :1])
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
