"""The worker's gradients are handed to the shared model's optimizer, and the returns are deliberate constants.
"""

import copy

import torch
from torch import distributions as D
from torch import nn

torch.manual_seed(13)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


shared = mlp(3, 3)
local, opt = copy.deepcopy(shared), torch.optim.Adam(shared.parameters())
for states in torch.randn(15, 6, 3):
    local.load_state_dict(shared.state_dict())
    out = local(states)
    dist, values = D.Categorical(logits=out[:, :2]), out[:, 2]
    actions = dist.sample()
    running, loss = values[-1].item(), 0
    for t in reversed(range(5)):
        running = 0.9 * running + actions[t].item()
        loss = loss - dist.log_prob(actions)[t] * (running - values[t].item()) + (running - values[t]) ** 2
    local.zero_grad()
    loss.backward()
    for mine, theirs in zip(local.parameters(), shared.parameters()):
        theirs._grad = mine.grad
    opt.step()

print(f"final {loss.item():.6f}")
