"""After each epoch, a few steps of test-time adaptation run with dropout off, in a loop of their own."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(6, 24), nn.ReLU(), nn.Dropout(0.3), nn.Linear(24, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.05)
shifted = torch.randn(32, 6) + 1


def step(x):
    loss = F.mse_loss(net(x), x[:, :1])
    opt.zero_grad()
    loss.backward()
    opt.step()
    return loss.item()


for epoch in range(8):
    net.train()
    for batch in range(12):
        loss = step(torch.randn(16, 6))
    net.eval()
    trained = copy.deepcopy(net.state_dict())
    with torch.no_grad():
        before = F.mse_loss(net(shifted), shifted[:, :1]).item()
    for _ in range(5):
        after = step(shifted)
    net.load_state_dict(trained)
print(f"final {loss:.6f}")
