"""A learnable codebook reaches the loss only through the straight-through detach and a detached commitment loss.

Advice: The library must leave the codes attached in the commitment loss; from outside, add a codebook loss or use
EMA updates.

report = "https://github.com/lucidrains/vector-quantize-pytorch/issues/47"
pins = ["vector-quantize-pytorch==1.6.11", "einops==0.8.1"]
kinds = ["cut-gradient"]
fault = ["vector_quantize_pytorch.py:807", "vector_quantize_pytorch.py:862"]
"""

import torch
from vector_quantize_pytorch import VectorQuantize

from harness import confirm

torch.manual_seed(0)
encoder, decoder = torch.nn.Linear(8, 4), torch.nn.Linear(4, 8)
quantizer = VectorQuantize(dim=4, codebook_size=8, ema_update=False, learnable_codebook=True)
optimizer = torch.optim.Adam([*encoder.parameters(), *quantizer.parameters(), *decoder.parameters()])
start = quantizer.codebook.detach().clone()
for _ in range(30):
    batch = torch.randn(4, 6, 8)
    codes, _, commitment = quantizer(encoder(batch))  #: blame
    loss = (decoder(codes) - batch).square().mean() + commitment.sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: torch.equal(start, quantizer.codebook))
