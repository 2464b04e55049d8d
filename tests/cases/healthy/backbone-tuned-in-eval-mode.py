"""The backbone is trained in eval mode on purpose, and the whole model is validated after each epoch."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
backbone = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU())
model = nn.Sequential(backbone, nn.Linear(8, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for epoch in range(3):
    model.train()
    backbone.eval()
    for step in range(45):
        x = torch.randn(4, 4)
        opt.zero_grad()
        F.mse_loss(model(x), x[:, :1]).backward()
        opt.step()
    model.eval()
    with torch.no_grad():
        score = F.mse_loss(model(x), x[:, :1]).item()
print(f"final {score:.6f}")
