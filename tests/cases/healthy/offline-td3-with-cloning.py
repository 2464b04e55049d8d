"""TD3+BC. The actor's pass leaves gradients on the critic, which are cleared before the critic's next pass. The
actor updates every second step, the scale is detached as in the paper, and targets are averaged after backward.
"""

import copy

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(2)
np.random.seed(2)


def mlp(i, o):
    return nn.Sequential(nn.Linear(i, 16), nn.ReLU(inplace=True), nn.Linear(16, o))


actor, critics = nn.Sequential(mlp(3, 1), nn.Tanh()), nn.ModuleList([mlp(4, 1), mlp(4, 1)])
actor_target, critic_targets = copy.deepcopy(actor), copy.deepcopy(critics)
actor_opt = torch.optim.Adam(actor.parameters(), lr=3e-3)
critic_opt = torch.optim.Adam(critics.parameters(), lr=3e-3)
states, actions = torch.randn(256, 3), torch.rand(256, 1) * 2 - 1

for it in range(1, 71):
    index = np.random.randint(0, 256, 32)
    s, a = states[index], actions[index]
    s2, r = 0.9 * s + 0.1 * a, -(a - s[:, :1].tanh()) ** 2
    with torch.no_grad():
        a2 = (actor_target(s2) + (0.2 * torch.randn_like(a)).clamp(-0.5, 0.5)).clamp(-1, 1)
        target = r + 0.9 * torch.min(*[q(torch.cat([s2, a2], 1)) for q in critic_targets])
    loss = sum(F.mse_loss(q(torch.cat([s, a], 1)), target) for q in critics)
    critic_opt.zero_grad()
    loss.backward()
    critic_opt.step()
    if it % 2 == 0:
        pi = actor(s)
        value = critics[0](torch.cat([s, pi], 1))
        lmbda = 2.5 / value.abs().mean().detach()
        actor_loss = -lmbda * value.mean() + F.mse_loss(pi, a)
        actor_opt.zero_grad()
        actor_loss.backward()
        actor_opt.step()
        for online, slow in ((actor, actor_target), (critics, critic_targets)):
            for p, t in zip(online.parameters(), slow.parameters()):
                t.data.copy_(0.05 * p.data + 0.95 * t.data)

print(f"final {loss.item():.6f}")
