"""Phasic Policy Gradient. The auxiliary value head gets gradients only in the auxiliary phase, by design. Rollouts,
advantages and the cloning target are constants computed without a graph.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

trunk = nn.Sequential(nn.Linear(4, 16), nn.Tanh())
action_head, aux_head = nn.Linear(16, 3), nn.Linear(16, 1)
critic = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(nn.ModuleList([trunk, action_head, aux_head, critic]).parameters(), lr=5e-3)
Categorical = torch.distributions.Categorical


def update(objective):
    optimizer.zero_grad()
    objective.backward()
    optimizer.step()


for phase in range(2):
    memory = []
    for iteration in range(16):
        obs = torch.randn(32, 4)
        with torch.no_grad():
            old = Categorical(logits=action_head(trunk(obs)))
            action = old.sample()
            reward = (action == obs[:, :3].argmax(1)).float()
            advantage = reward - critic(obs).squeeze(1)
        memory.append((obs, reward))
        for epoch in range(2):
            ratio = (Categorical(logits=action_head(trunk(obs))).log_prob(action) - old.log_prob(action)).exp()
            surrogate = torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
            update(0.5 * F.mse_loss(critic(obs).squeeze(1), reward) - surrogate)
    obs, returns = map(torch.cat, zip(*memory))
    with torch.no_grad():
        anchor = Categorical(logits=action_head(trunk(obs)))
    for epoch in range(4):
        hidden = trunk(obs)
        clone = torch.distributions.kl_divergence(anchor, Categorical(logits=action_head(hidden))).mean()
        loss = clone + F.mse_loss(aux_head(hidden)[:, 0], returns) + F.mse_loss(critic(obs)[:, 0], returns)
        update(loss)

print(f"final {loss.item():.6f}")
