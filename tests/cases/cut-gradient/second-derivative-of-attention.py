"""The fused attention kernel has no second derivative.

Repair: Choose the MATH kernel.

error = "is not implemented"
says = ["SDPBackend.MATH"]
"""

import torch
import torch.nn.functional as F

torch.manual_seed(0)

q = torch.randn(1, 2, 4, 8, requires_grad=True)
out = F.scaled_dot_product_attention(q, q, q)  #: broken blame
#+ with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
    #+ out = F.scaled_dot_product_attention(q, q, q)
(slope,) = torch.autograd.grad(out.sum(), q, create_graph=True)
slope.norm().backward()  #: light
print(f"final {q.grad.norm().item():.6f}")
