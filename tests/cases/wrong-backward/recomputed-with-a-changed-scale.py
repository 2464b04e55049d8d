"""The block reads a scale that is changed between the forward pass and its recomputation.

Repair: Bind the scale's value to the block.

severity = "warning"
advises = ["as an argument"]
levels = ["normal"]
"""

import functools

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)


def block(*more):
    return nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), *more)


class Again(torch.autograd.Function):
    @staticmethod
    def forward(ctx, run, x):
        ctx.run = run
        ctx.save_for_backward(x)
        return run(x)

    @staticmethod
    def backward(ctx, grad):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad():
            ctx.run(x).backward(grad)
        return None, x.grad


stem = nn.Linear(6, 6)
plain = block()
net = nn.ModuleList([stem, plain])
optimizer = torch.optim.SGD(net.parameters(), 0.05)


def train(forward, after=lambda: None):
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(stem(torch.randn(16, 6))).square().mean()
        after()
        loss.backward()
        optimizer.step()


again = functools.partial(checkpoint, use_reentrant=True)
#| again = functools.partial(checkpoint, use_reentrant=False)
#| again = Again.apply
scale = [1.0]


def forward(h):
    scale[0] = 1.0
    return again(lambda t: plain(t * scale[0]), h)  #: broken blame
    #+ return again(lambda t, factor=scale[0]: plain(t * factor), h)


train(forward, lambda: scale.__setitem__(0, 2.0))
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
