"""The proximal term is computed from state_dict(), whose tensors are detached, so it changes the loss value but
contributes no gradient.

Repair: Use named_parameters().

names = ["local", "drift", "weights"]
"""

import copy

import torch
import torch.nn as nn
import torch.nn.functional as F

MU = 0.5


def proximal_term(model, reference):
    weights = model.state_dict()  #: broken blame
    #+ weights = dict(model.named_parameters())
    return sum((weights[name] - reference[name]).square().sum() for name in reference)  #: blame


def local_training(shared, x, y):
    local = copy.deepcopy(shared)
    reference = shared.state_dict()
    optimizer = torch.optim.SGD(local.parameters(), lr=0.1)
    for _ in range(4):
        drift = proximal_term(local, reference)
        loss = F.cross_entropy(local(x), y) + MU / 2 * drift
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return local.state_dict(), loss.item()


def average(states):
    return {name: torch.stack([state[name] for state in states]).mean(0) for name in states[0]}


torch.manual_seed(27)
shared = nn.Sequential(nn.Linear(6, 10), nn.ReLU(), nn.Linear(10, 3))
sites = [torch.randn(20, 6) + torch.randn(6) for _ in range(3)]
for communication_round in range(3):
    states, losses = zip(*[local_training(shared, x, x[:, :3].argmax(1)) for x in sites])
    shared.load_state_dict(average(states))
print(f"final {sum(losses) / len(losses):.6f}")
