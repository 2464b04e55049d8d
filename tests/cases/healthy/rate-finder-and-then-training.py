"""A range test raises the rate until the loss blows up. The weights are then restored and trained at a lower one."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
def step(model, opt):
    x = torch.randn(32, 6)
    loss = F.mse_loss(model(x), x[:, :1] * 2)
    opt.zero_grad()
    loss.backward()
    opt.step()
    return loss.item()


model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 1))
start = copy.deepcopy(model.state_dict())
opt = torch.optim.SGD(model.parameters(), lr=1e-4)
while step(model, opt) < 1e8:
    opt.param_groups[0]["lr"] *= 1.2
model.load_state_dict(start)
opt = torch.optim.SGD(model.parameters(), lr=0.03)
print(f"final {[step(model, opt) for _ in range(80)][-1]:.6f}")
