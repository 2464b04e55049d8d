"""Causal attention rotates half of the heads by assigning to slices of its keys and values, which are views from
one `chunk`. The report's PyTorch noticed in the backward pass; today's refuses the write.

Advice: The library must replace the slice assignments at lines 596 to 598 with `torch.cat` of the kept and the
rotated heads, as release 0.7.6 does. Cloning the model's input changes nothing.

report = "https://github.com/lucidrains/sinkhorn-transformer/issues/21"
pins = ["sinkhorn-transformer==0.7.5"]
kinds = ["inplace-write"]
error = "is a view and is being modified inplace"
fault = ["sinkhorn_transformer.py:597"]
"""

import fractions
import math

import torch

fractions.gcd = lambda a, b: math.gcd(int(a), int(b))  # The release needs this function, which Python 3.9 removed.
from sinkhorn_transformer import SinkhornTransformerLM

torch.manual_seed(0)
model = SinkhornTransformerLM(num_tokens=20, dim=16, max_seq_len=16, depth=1, heads=2, bucket_size=4, causal=True)
optimizer = torch.optim.Adam(model.parameters())
for _ in range(10):
    tokens = torch.randint(20, (2, 17))
    logits = model(tokens[:, :-1])  #: blame
    loss = torch.nn.functional.cross_entropy(logits.transpose(1, 2), tokens[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
