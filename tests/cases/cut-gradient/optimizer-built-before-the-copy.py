"""The trainer deep-copies the model, while the optimizer keeps the original's parameters.

Repair: Train the model that the optimizer holds.

names = ["model", "self.model"]
"""

import copy  #: broken
#: broken
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(9)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class Client:
    def __init__(self, model, optimizer):
        self.model = copy.deepcopy(model)  #: broken blame
        #+ self.model = model
        self.optimizer = optimizer

    def fit(self, data):
        for x in data:
            self.model.zero_grad()
            loss = F.mse_loss(self.model(x), x[:, :1])
            loss.backward()
            self.optimizer.step()
        return loss


model = mlp(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.1)  #: blame
loss = Client(model, opt).fit(torch.randn(20, 8, 4))

print(f"final {loss.item():.6f}")
