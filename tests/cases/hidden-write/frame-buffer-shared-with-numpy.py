"""The environment overwrites the array behind the observations that the policy saved.

Repair: Copy each observation.

names = ["frame", "self.frame", "observation"]
"""

import numpy as np
import torch
from torch import distributions as D
from torch import nn

torch.manual_seed(26)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class Corridor:
    def __init__(self):
        self.frame = np.ones((1, 3), dtype=np.float32)

    def step(self, action):
        self.frame[:] = np.roll(self.frame, 1) * 0.9 + (action - 0.4)  #: blame
        return float(self.frame[0, 0])


env, policy = Corridor(), mlp(3, 2)
opt = torch.optim.SGD(policy.parameters(), lr=0.05)
for episode in range(10):
    terms = []
    for t in range(5):
        observation = torch.from_numpy(env.frame)  #: broken blame
        #+ observation = torch.from_numpy(env.frame.copy())
        dist = D.Categorical(logits=policy(observation))  #: blame
        action = dist.sample()
        terms.append(-dist.log_prob(action) * env.step(action.item()))  #: blame
    loss = torch.cat(terms).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
