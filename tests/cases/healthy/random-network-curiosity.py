"""The random target is never meant to train, and the intrinsic reward is a number.
"""

import numpy as np
import torch
from torch import nn

torch.manual_seed(14)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class Curiosity(nn.Module):
    def __init__(self):
        super().__init__()
        self.target, self.predictor = mlp(4, 5), mlp(4, 5)
        for p in self.target.parameters():
            p.requires_grad = False

    def forward(self, s):
        return (self.predictor(s) - self.target(s).detach()).square().mean(1)


model, rewards = Curiosity(), []
opt = torch.optim.Adam(model.parameters())
for s in torch.randn(20, 8, 4):
    rewards.append(model(s).data.cpu().numpy())
    weight = torch.from_numpy(rewards[-1] / np.std(rewards))
    loss = (model(s) * weight.clamp(max=2)).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
