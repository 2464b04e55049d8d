"""In step 70 a library takes the length of a zero vector, where the root's derivative is infinite.

Repair: Use `norm`, whose gradient is 0 there.

severity = "error"
step = 70
"""

import torch

from kit import lib

torch.manual_seed(0)

weight = torch.ones(3, requires_grad=True)
optimizer = torch.optim.SGD([weight], 1e-3)
for step in range(1, 80):
    optimizer.zero_grad()
    lib.length(weight * (step != 70)).backward()  #: broken blame
    #+ (weight * (step != 70)).norm().backward()
    optimizer.step()

print(f"final {weight.sum().item():.6f}")


#== kit/lib.py
def length(x):
    squares = x.square().sum()
    return squares.sqrt()  #: shows


#== pyproject.toml
[tool.gradblame]
libraries = ["kit/*"]
