"""NormActivation takes a square root before it applies its epsilon, so a zero vector gives NaN gradients.

Advice: The library must clamp the squared norm before the square root; from outside, keep zero vectors, such as
padding, out of the layer.

report = "https://github.com/e3nn/e3nn/pull/258"
pins = ["e3nn==0.2.3"]
kinds = ["non-finite"]
fault = ["norm.py:60"]
"""

import torch

from harness import confirm, stand_in

stand_in("scipy")
torch.serialization.add_safe_globals([slice])  # This release loads its constants with torch.load.
from e3nn import o3
from e3nn.nn import NormActivation

torch.manual_seed(0)
first, last = o3.Linear("2x1o", "4x1o"), o3.Linear("4x1o", "1x1o")
activation = NormActivation("4x1o", torch.sigmoid)
optimizer = torch.optim.Adam([*first.parameters(), *last.parameters()])
for step in range(10):
    vectors = torch.randn(8, 6)
    if step >= 4:
        vectors[-1] = 0  # An atom without neighbours.
    forces = last(activation(first(vectors)))  #: blame
    loss = (forces - vectors[:, :3]).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: any(weight.isnan().any() for weight in first.parameters()))
