"""GFlowNet trajectory balance. Actions are sampled without a gradient path, illegal ones are masked to -inf and
never selected, and log-probabilities add up within one trajectory batch only.
"""

import math

import torch
import torch.nn as nn

torch.manual_seed(1)

N = 4
model = nn.Sequential(nn.Linear(N, 24), nn.LeakyReLU(), nn.Linear(24, 2 * N))
log_z = nn.Parameter(torch.zeros(()))
optimizer = torch.optim.Adam([{"params": model.parameters()}, {"params": [log_z], "lr": 0.1}], lr=5e-3)
history = []

for step in range(60):
    state, flow = torch.zeros(16, N), torch.zeros(16)
    for remaining in range(N, 0, -1):
        logits = model(state).masked_fill(state.ne(0).repeat(1, 2), float("-inf"))
        forward_policy = torch.distributions.Categorical(logits=logits)
        action = forward_policy.sample()
        flow += forward_policy.log_prob(action) + math.log(N - remaining + 1)
        state = state.clone()
        state[torch.arange(16), action % N] = torch.where(action < N, -1.0, 1.0)
    log_reward = 0.5 * (state * state.roll(1, 1)).sum(1)
    loss = (log_z + flow - log_reward).pow(2).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    history.append(loss.item())

print(f"final {loss.item():.6f}")
