"""The moving average of the weights is computed with gradients on, so it is an ever longer chain.

Repair: Detach the parameters.

names = ["self.shadow", "shadow"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(24)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class EMA:
    def __init__(self, model):
        self.shadow = {name: p.data.clone() for name, p in model.named_parameters()}

    def __call__(self, model):
        for name, p in model.named_parameters():
            self.shadow[name] = torch.lerp(self.shadow[name], p, 0.01)  #: broken blame
            #+ self.shadow[name] = torch.lerp(self.shadow[name], p.detach(), 0.01)


model = mlp(16, 16, 128)
opt, ema = torch.optim.Adam(model.parameters()), EMA(model)
for x in torch.randn(80, 8, 16):
    loss = F.mse_loss(model(x), x)
    opt.zero_grad()
    loss.backward()
    opt.step()
    ema(model)  #: blame

print(f"final {loss.item():.6f}")
