"""The codebook's moving mean and variance are updated from tensors with a graph, so each step's graph is chained
on.

Advice: The library must detach what it averages; from outside, detach those buffers after each step or use a later
release.

report = "https://github.com/lucidrains/vector-quantize-pytorch/pull/57"
pins = ["vector-quantize-pytorch==1.6.19", "einops==0.8.1"]
kinds = ["graph-leak"]
fault = ["vector_quantize_pytorch.py:333", "vector_quantize_pytorch.py:336", "vector_quantize_pytorch.py:337"]
"""

import torch
from vector_quantize_pytorch import VectorQuantize

from harness import confirm

torch.manual_seed(0)
encoder, decoder = torch.nn.Linear(8, 4), torch.nn.Linear(4, 8)
quantizer = VectorQuantize(dim=4, codebook_size=8, affine_param=True)
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()])
for _ in range(40):
    batch = torch.randn(4, 6, 8)
    codes, _, commitment = quantizer(encoder(batch))  #: blame
    loss = (decoder(codes) - batch).square().mean() + commitment.sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: any(buffer.grad_fn for buffer in quantizer.buffers()))
