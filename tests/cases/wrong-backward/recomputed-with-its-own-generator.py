"""The block draws noise from its own generator, which is not rewound for the recomputation.

Repair: Draw the noise outside the block.

severity = "warning"
advises = ["outside the block"]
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


def train(forward):
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(stem(torch.randn(16, 6))).square().mean()
        loss.backward()
        optimizer.step()


again = functools.partial(checkpoint, use_reentrant=True)
#| again = functools.partial(checkpoint, use_reentrant=False)
#| again = Again.apply
stream = torch.Generator().manual_seed(0)
train(lambda h: again(lambda t: plain(t + torch.randn(t.shape, generator=stream)), h))  #: broken blame
#+ train(lambda h: again(plain, h + torch.randn(h.shape, generator=stream)))
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
