"""The actor's loss uses an advantage that is not detached, so its backward frees the critic's graph.

Repair: Detach the advantage in the actor's loss.

error = "Trying to backward through the graph a second time"
names = ["advantage", "values"]
"""

import torch
from torch import distributions as D
from torch import nn

torch.manual_seed(8)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


actor, critic = mlp(3, 2), mlp(3, 1)
actor_opt, critic_opt = torch.optim.Adam(actor.parameters(), lr=0.01), torch.optim.Adam(critic.parameters(), lr=0.01)


def update(states):
    dist = D.Categorical(logits=actor(states))
    actions = dist.sample()
    returns = states[:, 0] * (2 * actions - 1)
    values = critic(states).squeeze(1)
    advantage = returns - values
    actor_loss = -(dist.log_prob(actions) * advantage).mean()  #: broken blame
    #+ actor_loss = -(dist.log_prob(actions) * advantage.detach()).mean()
    critic_loss = advantage.pow(2).mean()
    actor_opt.zero_grad()
    critic_opt.zero_grad()
    actor_loss.backward()  #: blame
    critic_loss.backward()
    actor_opt.step()
    critic_opt.step()
    return critic_loss


for episode in range(6):
    loss = update(torch.randn(10, 3))

print(f"final {loss.item():.6f}")
