"""SAC steps its critics between computing the actor's loss and that loss's backward pass.

Advice: The library must compute the actor's loss after the critics' steps, or step them last.

report = "https://github.com/thu-ml/tianshou/issues/37"
pins = ["tianshou==0.2.1"]
kinds = ["early-step"]
error = "modified by an inplace operation"
fault = ["sac.py:117", "sac.py:122"]
"""

import numpy as np
import torch
from torch import nn

from harness import stand_in

stand_in("tianshou.env", "tianshou.trainer")
from tianshou.data import Batch
from tianshou.policy import SACPolicy


class Actor(nn.Linear):
    def forward(self, obs, state=None, info=None):
        mean, log_scale = super().forward(torch.as_tensor(obs)).chunk(2, dim=1)
        return (mean, log_scale.exp()), state


class Critic(nn.Linear):
    def forward(self, obs, act):
        return super().forward(torch.cat([torch.as_tensor(obs), torch.as_tensor(act)], dim=1))


torch.manual_seed(0)
parts = []
for net in Actor(3, 2), Critic(4, 1), Critic(4, 1):
    parts += [net, torch.optim.Adam(net.parameters())]
policy = SACPolicy(*parts, action_range=(-1, 1))
for _ in range(10):
    obs, obs_next, act = torch.randn(8, 3).numpy(), torch.randn(8, 3).numpy(), torch.rand(8, 1).numpy()
    policy.learn(Batch(obs=obs, obs_next=obs_next, act=act, rew=np.ones(8), done=np.zeros(8), info={}))  #: blame
