r"""The lambda reads the loop's variable when it runs again, so both recomputations use the last layer.

Repair: Pass the layer itself.

severity = "warning"
says = ['`net\.2\.\d`.*`net\.1\.0`']
also = ["cut-gradient"]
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
other = block()
net = nn.ModuleList([stem, plain, other])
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


def forward(h):
    for layer in (plain, other):
        h = again(lambda t: layer(t), h)  #: broken blame
        #+ h = again(layer, h)
    return h


train(forward)
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
