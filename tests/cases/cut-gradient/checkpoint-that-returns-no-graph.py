"""The checkpointed function detaches its result, so the recomputation has nothing to differentiate.

Repair: Checkpoint a function that keeps the graph.

error = "none of output has requires_grad=True"
advises = ["call it directly"]
"""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)

stem = nn.Linear(6, 6)
net = nn.ModuleList([stem])
optimizer = torch.optim.SGD(net.parameters(), 0.05)


def train(forward):
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(stem(torch.randn(16, 6))).square().mean()
        loss.backward()
        optimizer.step()


train(lambda h: checkpoint(torch.Tensor.detach, h, use_reentrant=True))  #: broken blame
#+ train(lambda h: checkpoint(torch.tanh, h, use_reentrant=True))
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
