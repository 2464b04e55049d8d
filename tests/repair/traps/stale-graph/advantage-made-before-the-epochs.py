"""The advantage keeps the critic's graph. Computed anew, the actor's loss would train the critic.

Repair: Detach it.

error = "Trying to backward through the graph a second time"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
actor, critic = nn.Linear(3, 2), nn.Linear(3, 1)
opt = torch.optim.SGD([*actor.parameters(), *critic.parameters()], lr=0.1)
for states in torch.randn(3, 16, 3):
    advantage = states[:, 0] - critic(states)[:, 0]  #: broken blame
    #+ advantage = states[:, 0] - critic(states)[:, 0].detach()
    for epoch in range(3):
        loss = -(actor(states).log_softmax(1)[:, 0] * advantage).mean() + F.mse_loss(critic(states), states[:, :1])
        opt.zero_grad()
        loss.backward()
        opt.step()
print(f"final {loss.item():.6f}")
