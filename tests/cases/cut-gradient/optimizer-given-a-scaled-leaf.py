r"""The multiplication makes a tensor that is no leaf, and the optimizer refuses it.

Repair: Ask for the gradient last.

error = "can't optimize a non-leaf Tensor"
advises = ['\.detach\(\)\.requires_grad_\(\)']
"""

import torch

torch.manual_seed(0)

w = torch.ones(3, requires_grad=True) * 2  #: broken blame
#+ w = (torch.ones(3) * 2).requires_grad_()
torch.optim.SGD([w], 0.1)  #: light
print(f"final {w.sum().item():.6f}")
