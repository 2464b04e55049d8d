"""The target keeps the graph of a slow copy. The copy changes after each update, but never from its own gradient.

Repair: Detach the target.

error = "Trying to backward through the graph a second time"
names = ["target"]
remedy = "DetachConstant"
never_says = ["compute `target` again", "don't detach"]
"""

import copy

import torch
from torch import nn

torch.manual_seed(0)
online = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
slow = copy.deepcopy(online)
optimizer = torch.optim.SGD(online.parameters(), lr=0.1)
for now, then in torch.randn(3, 2, 16, 3):
    target = now[:, :1] + 0.9 * slow(then)  #: broken blame
    #+ target = (now[:, :1] + 0.9 * slow(then)).detach()
    for epoch in range(3):
        loss = (online(now) - target).square().mean()  #: blame
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            for old, new in zip(slow.parameters(), online.parameters()):
                old.lerp_(new, 0.2)
                #| old.data.copy_(0.8 * old.data + 0.2 * new.data)
print(f"final {loss.item():.6f}")
