"""The BatchNorm transform adds each batch's mean and variance to its moving averages with their graphs, so the buffers
chain every step's graph on.

Advice: The library must update the averages under no_grad; from outside, detach the two buffers after each step or use
a later release.

report = "https://github.com/pyro-ppl/pyro/pull/2459"
pins = ["pyro-ppl==1.3.1", "pyro-api==0.1.2", "opt-einsum==3.4.0"]
kinds = ["graph-leak"]
fault = ["batchnorm.py:119", "batchnorm.py:120"]
"""

from unittest.mock import patch

import torch

from harness import confirm

with patch("torch.__version__", "1.5.0"):  # This release asserts PyTorch 1 on import.
    from pyro.distributions.transforms import BatchNorm


def graph_size(tensor):
    seen, todo = set(), [tensor.grad_fn]
    while todo:
        node = todo.pop()
        if node is not None and node not in seen:
            seen.add(node)
            todo += [parent for parent, _ in node.next_functions]
    return len(seen)


STEPS = 60
torch.manual_seed(0)
mix, norm = torch.nn.Linear(3, 3, bias=False), BatchNorm(3)
torch.nn.init.ones_(norm.gamma)  # This release starts the scale at zero, which is another bug.
optimizer = torch.optim.Adam([*mix.parameters(), *norm.parameters()], lr=0.01)
for _ in range(STEPS):
    mixed = mix(torch.randn(64, 3).cumsum(1))
    noise = norm.inv(mixed)  #: blame
    volume = norm.log_abs_det_jacobian(noise, mixed).sum() - mix.weight.slogdet().logabsdet
    loss = noise.square().sum(1).mean() / 2 + volume
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: graph_size(norm.moving_mean) > 3 * STEPS)
