"""Dropout is on in both modes on purpose, and the prediction is the mean of twenty draws."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(4, 32), nn.Linear(32, 1)

    def forward(self, x):
        return self.b(F.dropout(self.a(x).relu(), 0.2, training=True))


net, x = Net(), torch.randn(64, 4)
opt = torch.optim.Adam(net.parameters(), lr=0.01)
for step in range(60):
    opt.zero_grad()
    F.mse_loss(net(x), x[:, :1]).backward()
    opt.step()
net.eval()
with torch.no_grad():
    mean = sum(net(x) for _ in range(20)) / 20
    many = net(x.repeat(10, 1)).view(10, 64, 1).mean(0)
    print(f"final {F.mse_loss(mean, x[:, :1]).item() + F.mse_loss(many, x[:, :1]).item():.6f}")
