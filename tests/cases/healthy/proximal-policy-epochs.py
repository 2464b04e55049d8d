"""Actions, old log-probabilities and advantages are constants of the rollout by design, though they came from
weights that have since changed. The early stop comes before backward, and drops only a forward pass.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Normal

torch.manual_seed(20)
actor = nn.Sequential(nn.Linear(3, 12), nn.Tanh(), nn.Linear(12, 1))
critic = nn.Sequential(nn.Linear(3, 12), nn.Tanh(), nn.Linear(12, 1))
log_std = nn.Parameter(torch.zeros(1))
optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters(), log_std], lr=2e-2)

for iteration in range(4):
    states = torch.randn(32, 3)
    behaviour = Normal(actor(states), log_std.exp())
    actions = behaviour.sample()
    old_log_probs = behaviour.log_prob(actions).detach()
    rewards = -(actions - states[:, :1]).square()
    advantages = torch.from_numpy(rewards.numpy() - critic(states).detach().numpy())
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    for rows in torch.cat([torch.randperm(32) for _ in range(3)]).split(16):
        shift = Normal(actor(states[rows]), log_std.exp()).log_prob(actions[rows]) - old_log_probs[rows]
        if shift.square().mean().item() > 0.08:
            break
        ratio = shift.exp()
        gain = torch.min(ratio * advantages[rows], ratio.clamp(0.8, 1.2) * advantages[rows])
        loss = 0.5 * F.mse_loss(critic(states[rows]), rewards[rows]) - gain.mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(f"final {loss.item():.6f}")
