"""The accuracy helper rounds the sigmoid's output through .data before backward.

Repair: Round out of place.

names = ["probs", "predicted"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(27)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


def accuracy(probs, target):
    predicted = probs.data.round_()  #: broken blame
    #+ predicted = probs.data.round()
    return predicted.eq(target).float().mean().item()


model = nn.Sequential(mlp(4, 1), nn.Sigmoid())
opt = torch.optim.SGD(model.parameters(), lr=0.5)
for x in torch.randn(20, 16, 4):
    target = (x[:, :1] > 0).float()
    probs = model(x)
    loss = F.mse_loss(probs, target)
    score = accuracy(probs, target)  #: blame
    opt.zero_grad()
    loss.backward()
    opt.step()
print("accuracy", score)

print(f"final {loss.item():.6f}")
