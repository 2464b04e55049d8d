"""Inside a backward hook the kernel is swapped through .data, used, and swapped back before the inner gradient is
taken, which therefore uses the original kernel.

Repair: Convolve with the clamped copy and leave the parameter alone.

names = ["layer.weight", "weight", "kernel"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(10)
layer, head = nn.Conv1d(1, 2, 3, bias=False), nn.Linear(12, 1)


def excitatory_credit(trace, upstream):
    probe = trace.detach().requires_grad_()
    kernel = layer.weight.data  #: broken
    layer.weight.data = kernel.clamp(min=0)  #: broken blame
    with torch.enable_grad():
        response = layer(probe)  #: broken
    layer.weight.data = kernel  #: broken blame
        #+ response = F.conv1d(probe, layer.weight.detach().clamp(min=0))
    credits.append(torch.autograd.grad(response, probe, upstream)[0])


credits = []
for trace in torch.randn(4, 1, 1, 8):
    hidden = layer(trace)
    hidden.register_hook(lambda upstream: excitatory_credit(trace, upstream))
    head(hidden.flatten(1)).sum().backward()
loss = torch.stack(credits).abs().sum()
print(f"final {loss.item():.6f}")
