"""A Function runs its block again without restoring the random state, so dropout draws another mask.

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


class Again(torch.autograd.Function):
    @staticmethod
    def forward(ctx, run, x):
        #+ ctx.cpu_state, ctx.devices = torch.get_rng_state(), [] if x.is_cpu else [x.device]
        #+ ctx.device_states = [torch.get_device_module(device).get_rng_state(device) for device in ctx.devices]
        ctx.run = run
        ctx.save_for_backward(x)
        return run(x)

    @staticmethod
    def backward(ctx, grad):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad():  #: broken
        #+ with torch.enable_grad(), torch.random.fork_rng(ctx.devices, device_type=grad.device.type):
            #+ torch.set_rng_state(ctx.cpu_state)
            #+ for device, state in zip(ctx.devices, ctx.device_states):
                #+ torch.get_device_module(device).set_rng_state(state, device)
            ctx.run(x).backward(grad)  #: blame
        return None, x.grad


stem = nn.Linear(6, 6)
noisy = block(nn.Dropout(0.1))
net = nn.ModuleList([stem, noisy])
optimizer = torch.optim.SGD(net.parameters(), 0.05)


def train(forward):
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(stem(torch.randn(16, 6))).square().mean()
        loss.backward()
        optimizer.step()


train(lambda h: Again.apply(noisy, h))
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
