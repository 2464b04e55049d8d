"""PyTorch's own checkers run many unusual backward passes, and all are correct.
"""

import torch

torch.manual_seed(0)

point = torch.randn(3, dtype=torch.float64, requires_grad=True)
assert torch.autograd.gradcheck(torch.sin, (point,), check_forward_ad=True)
assert torch.autograd.gradgradcheck(lambda t: (t * t).exp(), (point,))
print(f"final {point.sum().item():.6f}")
