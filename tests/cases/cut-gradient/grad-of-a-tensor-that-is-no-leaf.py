r"""The scaled tensor is no leaf, so its `.grad` stays None.

Repair: Call `retain_grad()` on it.

error = "unsupported operand type"
says = ['scaled\.retain_grad\(\)']
"""

import torch

torch.manual_seed(0)

scaled = torch.ones(4, requires_grad=True) * 0.1
#+ scaled.retain_grad()
scaled.sum().backward()
change = 0.1 * scaled.grad  #: blame
print(f"final {change.sum().item():.6f}")
