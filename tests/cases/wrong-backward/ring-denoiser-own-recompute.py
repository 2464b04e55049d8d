"""A hand-written checkpoint runs its block again in backward without restoring the random state, so dropout draws a
new mask and the gradient is of a different function.

Repair: Save the random state of the CPU and of the input's device in forward, and recompute under it.

names = ["Recompute", "body"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


class Recompute(torch.autograd.Function):
    @staticmethod
    def forward(ctx, body, x, *weights):
        ctx.body = body
        #+ ctx.cpu_state, ctx.devices = torch.get_rng_state(), [] if x.is_cpu else [x.device]
        #+ ctx.device_states = [torch.get_device_module(device).get_rng_state(device) for device in ctx.devices]
        ctx.save_for_backward(x)
        return body(x)  #: blame

    @staticmethod
    def backward(ctx, upstream):  #: blame
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad():  #: broken blame
        #+ with torch.enable_grad(), torch.random.fork_rng(ctx.devices, device_type=x.device.type):
            #+ torch.set_rng_state(ctx.cpu_state)
            #+ for device, state in zip(ctx.devices, ctx.device_states):
                #+ torch.get_device_module(device).set_rng_state(state, device)
            again = ctx.body(x)  #: blame
        return None, *torch.autograd.grad(again, [x, *ctx.body.parameters()], upstream)  #: blame


class Stage(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width), nn.Dropout(0.3))

    def forward(self, x):
        return x + Recompute.apply(self.body, x, *self.body.parameters())  #: blame


def noisy_ring(count):
    angle, level = torch.rand(count) * 6.283, 0.1 + 0.4 * torch.rand(count, 1)
    noise = torch.randn(count, 2)
    point = 2 * torch.stack([angle.cos(), angle.sin()], dim=1) + level * noise
    return torch.cat([point, level], dim=1), noise


def main():
    torch.manual_seed(2)
    denoiser = nn.Sequential(nn.Linear(3, 24), Stage(24), Stage(24), nn.Linear(24, 2))
    optimizer = torch.optim.Adam(denoiser.parameters(), lr=2e-2)
    for _ in range(90):
        noisy, noise = noisy_ring(128)
        loss = F.mse_loss(denoiser(noisy), noise)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"final {loss.item():.6f}")


main()
