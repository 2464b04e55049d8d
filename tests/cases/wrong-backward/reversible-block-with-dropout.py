"""A reversible block runs its dropout again without restoring the random state.

Repair: Recompute with the random state of the forward pass.

severity = "warning"
advises = ["fork_rng"]
levels = ["normal", "deep"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def block(*more):
    return nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), *more)


class Reversible(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, f, g, sign):
        #+ ctx.cpu_state, ctx.devices = torch.get_rng_state(), [] if x.is_cpu else [x.device]
        #+ ctx.device_states = [torch.get_device_module(device).get_rng_state(device) for device in ctx.devices]
        a, b = x.chunk(2)
        a = a + f(b)
        y = torch.cat([a, b + g(a)])
        ctx.parts = y.clone(), f, g, sign
        return y

    @staticmethod
    def backward(ctx, grad):
        y, f, g, sign = ctx.parts
        (a, b), (da, db) = y.chunk(2), grad.chunk(2)
        with torch.enable_grad():  #: broken
        #+ with torch.enable_grad(), torch.random.fork_rng(ctx.devices, device_type=grad.device.type):
            #+ torch.set_rng_state(ctx.cpu_state)
            #+ for device, state in zip(ctx.devices, ctx.device_states):
                #+ torch.get_device_module(device).set_rng_state(state, device)
            a = a.detach().requires_grad_()
            ga = g(a)
            ga.backward(db)  #: blame
            b, da = (b + sign * ga).detach().requires_grad_(), da + a.grad
            f(b).backward(da)  #: blame
        return torch.cat([da, db + b.grad]), None, None, None


stem = nn.Linear(6, 6)
other = block()
noisy = block(nn.Dropout(0.1))
net = nn.ModuleList([stem, other, noisy])
optimizer = torch.optim.SGD(net.parameters(), 0.05)


def train(forward):
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(stem(torch.randn(16, 6))).square().mean()
        loss.backward()
        optimizer.step()


train(lambda h: Reversible.apply(h, noisy, other, -1))
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
