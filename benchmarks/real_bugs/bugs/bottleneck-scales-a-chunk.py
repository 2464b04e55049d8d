"""Attention scales its queries in place, and they are one of several views that chunk made.

Advice: The library must multiply out of place; nothing that the caller passes matters.

report = "https://github.com/lucidrains/bottleneck-transformer-pytorch/pull/14"
pins = ["bottleneck-transformer-pytorch==0.1.2", "einops==0.8.1"]
kinds = ["inplace-write"]
error = "is being modified inplace"
fault = ["bottleneck_transformer_pytorch.py:115"]
"""

import torch
from bottleneck_transformer_pytorch import BottleStack

torch.manual_seed(0)
stack = BottleStack(dim=8, fmap_size=4, dim_out=16, num_layers=1, heads=2, dim_head=4, downsample=False)
optimizer = torch.optim.Adam(stack.parameters())
for _ in range(10):
    features = stack(torch.randn(2, 8, 4, 4))  #: blame
    loss = (features - 1).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
