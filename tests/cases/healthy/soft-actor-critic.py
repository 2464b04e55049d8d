"""The actor's pass leaves gradients in the critics, which are cleared before their next pass. Targets are drawn
with sample() under no_grad, and the temperature and the log-probability are each detached in the other's loss.
"""

import copy

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Normal

torch.manual_seed(49)
actor = nn.Linear(3, 2)
critics = nn.ModuleList(nn.Sequential(nn.Linear(4, 12), nn.ReLU(), nn.Linear(12, 1)) for _ in range(2))
targets = copy.deepcopy(critics)
log_alpha = torch.zeros(1, requires_grad=True)
actor_opt, critic_opt, alpha_opt = (
    torch.optim.Adam(group, lr=3e-3) for group in (actor.parameters(), critics.parameters(), [log_alpha])
)


def act(state, reparameterise):
    mean, log_std = actor(state).chunk(2, dim=1)
    normal = Normal(mean, log_std.clamp(-5, 2).exp())
    raw = normal.rsample() if reparameterise else normal.sample()
    return raw.tanh(), normal.log_prob(raw) - torch.log(1 - raw.tanh() ** 2 + 1e-6)


def minimise(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


for state, following in torch.randn(10, 2, 16, 3):
    taken, alpha = act(state, False)[0], log_alpha.exp().item()
    with torch.no_grad():
        action, log_prob = act(following, False)
        future = torch.min(*(q(torch.cat([following, action], 1)) for q in targets)) - alpha * log_prob
        wanted = -(taken - state[:, :1]).abs() + 0.9 * future
    minimise(critic_opt, sum(F.mse_loss(q(torch.cat([state, taken], 1)), wanted) for q in critics))
    action, log_prob = act(state, True)
    loss = (alpha * log_prob - torch.min(*(q(torch.cat([state, action], 1)) for q in critics))).mean()
    minimise(actor_opt, loss)
    minimise(alpha_opt, -(log_alpha * (log_prob.detach() - 1)).mean())
    for slow, fast in zip(targets.parameters(), critics.parameters()):
        slow.data.copy_(0.95 * slow.data + 0.05 * fast.data)
print(f"final {loss.item():.6f}")
