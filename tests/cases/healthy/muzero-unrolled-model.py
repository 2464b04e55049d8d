"""MuZero's unrolled model. Hooks halve the gradient into each hidden state and scale each unroll loss, as the paper
prescribes. The predictions are listed and all used by the same step's loss.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

represent = nn.Sequential(nn.Linear(4, 12), nn.ELU())
dynamics = nn.Sequential(nn.Linear(14, 12), nn.ELU())
predict, reward_head = nn.Linear(12, 3), nn.Linear(12, 1)
optimizer = torch.optim.Adam(nn.ModuleList([represent, dynamics, predict, reward_head]).parameters(), lr=1e-2)


def rescale(state):
    low, high = state.min(1, keepdim=True)[0], state.max(1, keepdim=True)[0]
    span = high - low
    span[span < 1e-5] += 1e-5
    return (state - low) / span


for step in range(25):
    obs, actions = torch.randn(16, 4), torch.randint(0, 2, (3, 16))
    hidden = rescale(represent(obs))
    predictions = [(predict(hidden), None)]
    for action in actions:
        raw = dynamics(torch.cat([hidden, F.one_hot(action, 2)], 1))
        hidden = rescale(raw)
        hidden.register_hook(lambda grad: grad * 0.5)
        predictions.append((predict(hidden), reward_head(raw)))
    loss = 0
    for k, (out, reward) in enumerate(predictions):
        term = F.cross_entropy(out[:, :2], obs[:, :2].softmax(1)) + 0.25 * F.mse_loss(out[:, 2], 0.9**k * obs[:, 2])
        if k:
            term = term + F.mse_loss(reward[:, 0], actions[k - 1].float())
            term.register_hook(lambda grad: grad / 3)
        loss += term
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
