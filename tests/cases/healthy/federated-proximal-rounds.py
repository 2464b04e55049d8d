"""The server's weights are a fixed reference, replaced by averaging between rounds.
"""

import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(10)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


server = mlp(3, 1)
for rnd in range(4):
    states = []
    for x in torch.randn(3, 10, 3):
        local = copy.deepcopy(server)
        opt = torch.optim.SGD(local.parameters(), lr=0.05)
        for _ in range(3):
            drift = sum((w - g).norm(2) for w, g in zip(local.parameters(), server.parameters()))
            loss = F.mse_loss(local(x), x[:, :1]) + 0.01 * drift
            opt.zero_grad()
            loss.backward()
            opt.step()
        states.append(local.state_dict())
    server.load_state_dict({k: torch.stack([s[k] for s in states]).mean(0) for k in states[0]})

print(f"final {loss.item():.6f}")
