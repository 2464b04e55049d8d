"""model.zero_grad() misses the criterion's own parameters, which the same optimizer updates.

Repair: Clear through the optimizer.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(30)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class CentreLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.centres = nn.Parameter(torch.randn(3, 3))

    def forward(self, features, labels):
        return (features - self.centres[labels]).square().mean()


model, centre_loss = mlp(4, 3), CentreLoss()
opt = torch.optim.SGD([*model.parameters(), *centre_loss.parameters()], lr=0.1)
for x in torch.randn(25, 12, 4):
    labels, features = x[:, :3].argmax(1), model(x)
    loss = F.cross_entropy(features, labels) + centre_loss(features, labels)
    model.zero_grad()  #: broken blame
    #+ opt.zero_grad()
    loss.backward()  #: blame
    opt.step()  #: blame

print(f"final {loss.item():.6f}")
