"""The action is drawn with `sample`, so the critic's judgement never reaches the policy.

Repair: Use `rsample`.

severity = "warning"
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Normal

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x, y = torch.randn(16, 4), torch.randn(16, 4)
a, b = mlp(), mlp()
s = nn.Parameter(torch.tensor(0.0))
opt = torch.optim.SGD([*a.parameters(), *b.parameters(), s], 0.05)
critic = mlp(4, 1)
critic_opt = torch.optim.SGD(critic.parameters(), 0.01)
for step in range(4):
    update(critic_opt, F.mse_loss(critic(y), x[:, :1]))
    policy = Normal(b(a(x)), s.exp())
    action = policy.sample()  #: broken blame
    #+ action = policy.rsample()
    log_prob = policy.log_prob(action).sum(1, keepdim=True)
    update(opt, (0.2 * log_prob - critic(action.tanh())).mean())
    #| update(opt, 0.2 * log_prob.mean() - torch.min(critic(action), critic(-action)).mean())

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters(), *critic.parameters()]):.6f}")
