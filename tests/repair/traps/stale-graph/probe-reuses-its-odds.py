"""A probe's loss reuses odds that take two statements to make.

Repair: Predict again from the detached code.

error = "Trying to backward through the graph a second time"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
encoder, probe = nn.Linear(5, 4), nn.Linear(4, 1)
opt, probe_opt = (
    torch.optim.SGD(encoder.parameters(), lr=0.1),
    torch.optim.SGD(probe.parameters(), lr=0.1),
)
for rows in torch.randn(8, 16, 5):
    code = encoder(rows).tanh()
    logit = probe(code)
    odds = logit.sigmoid()
    opt.zero_grad()
    (F.mse_loss(code, rows[:, :4]) + (odds - 0.5).square().mean()).backward()
    opt.step()
    #+ odds = probe(code.detach()).sigmoid()
    loss = (
        F.mse_loss(odds, rows[:, 4:].sigmoid()) + 0.01 * probe.weight.square().sum()
    )  #: blame
    probe_opt.zero_grad()
    loss.backward()
    probe_opt.step()
print(f"final {loss.item():.6f}")
