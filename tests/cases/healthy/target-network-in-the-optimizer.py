"""The optimizer also holds a target network, which is a copy, and whose next refresh comes after the run has ended.

notes = ["cut-gradient"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
online, target = (nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)) for _ in range(2))
target.load_state_dict(online.state_dict())
optimizer = torch.optim.Adam([*online.parameters(), *target.parameters()])
for step in range(1, 12):
    state, following = torch.randn(2, 16, 4)
    with torch.no_grad():
        wanted = state[:, 0] + 0.9 * target(following).amax(1)
    loss = F.mse_loss(online(state)[:, 0], wanted)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 1000 == 0:
        target.load_state_dict(online.state_dict())
print(f"final {loss.item():.6f}")
