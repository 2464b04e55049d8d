"""The exponential map's backward expects a gradient in the tangent space, but `translation()` slices the stored pose
and so hands it a plain one. The twist's rotation part gets a wrong gradient, and the fit misses its targets.

Advice: The library must compute `translation()` through its group action; from outside, use `.Act(torch.zeros(3))`.

report = "https://github.com/pypose/pypose/issues/395"
pins = ["pypose==0.9.0"]
kinds = ["wrong-backward"]
fault = ["lietensor.py:402", "operation.py:414", "operation.py:417", "operation.py:418", "lietensor.py:453"]
"""

import pypose as pp
import torch

from harness import confirm

torch.manual_seed(0)
times = torch.linspace(0.2, 2, 10)[:, None]
track = pp.se3(times * torch.tensor([1.0, 0.0, 0.3, 0.0, 0.2, 0.9])).Exp().translation()
twist = torch.nn.Parameter(0.1 * torch.randn(6))
optimizer = torch.optim.Adam([twist], lr=0.03)


def misfit(twist):
    poses = pp.se3(times * twist).Exp()  #: blame
    positions = poses.translation()  #: blame
    return (positions - track).square().mean()


for _ in range(150):
    optimizer.zero_grad()
    loss = misfit(twist)
    loss.backward()
    optimizer.step()
print("misfit", loss.item())
probe = torch.full([6], 0.4, dtype=torch.float64, requires_grad=True)
confirm(lambda: loss > 1e-2 and not torch.autograd.gradcheck(misfit, probe, raise_exception=False))
