"""A tensor is used twice, in a backward pass that forbids adding up gradients.

Repair: Use it once.

error = "accumulation"
torch = ">=2.16"
"""

import torch

torch.manual_seed(0)

weight, other = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
shared = weight
#| shared = weight.exp()
first = shared.sin()  #: blame
second = shared.sin()  #: broken
third = other.sin()
(first + second + third).sum().backward(disallow_implicit_grad_accumulation=True)  #: broken
#+ (2 * first + third).sum().backward(disallow_implicit_grad_accumulation=True)
print(weight.grad)
