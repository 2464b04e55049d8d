"""Online Training Through Time for spiking networks. Each time step has its own backward and the membrane is
detached by design; gradients accumulate over time, the spike has a surrogate derivative, and weight gradients use
the presynaptic trace.

deep_notes = ["wrong-backward"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        ctx.save_for_backward(v)
        return (v >= 0).to(v)

    @staticmethod
    def backward(ctx, grad):
        s = (4 * ctx.saved_tensors[0]).sigmoid_()
        return grad * 4 * s * (1 - s)


class Replace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, x_r):
        return x_r.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad, grad


synapse, readout = nn.Linear(6, 24), nn.Linear(24, 3)
optimizer = torch.optim.Adam([*synapse.parameters(), *readout.parameters()], lr=2e-2)
T = 4
for step in range(25):
    x = 2 * torch.randn(24, 6)
    v, trace = torch.zeros(24, 24), torch.zeros(24, 24)
    optimizer.zero_grad()
    for t in range(T):
        v = 0.5 * v.detach() + synapse(x)
        spike = Spike.apply(v - 1)
        v = v - spike.detach()
        with torch.no_grad():
            trace = 0.5 * trace + spike
            true_output = readout(spike)
        output = Replace.apply(readout(Replace.apply(spike, trace)), true_output)
        loss = F.cross_entropy(output, x[:, :3].argmax(1)) / T
        loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
