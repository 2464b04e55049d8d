"""The L1 penalty is summed over p.data, so it is added to the loss as a constant and never pulls a weight towards
zero.

Repair: Sum over the parameters themselves.

names = ["p", "penalty", "l1_penalty"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(4)


def l1_penalty(model):
    penalty = 0
    for name, p in model.named_parameters():
        if name.endswith("weight"):
            penalty = penalty + p.data.abs().sum()  #: broken blame
            #+ penalty = penalty + p.abs().sum()
    return penalty


genes = torch.randn(48, 20)
response = genes[:, :2].sum(1, keepdim=True)
model = nn.Sequential(nn.Linear(20, 8), nn.ReLU(), nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for epoch in range(15):
    loss = F.mse_loss(model(genes), response) + 0.02 * l1_penalty(model)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
