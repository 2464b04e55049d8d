"""The Sinkhorn loop ends by switching gradients on, even under `torch.no_grad()`. Each later validation batch builds
a graph, and the running total keeps them all.

Advice: The library must restore the caller's mode at line 616. From outside, add `.item()` to the total, and enter
`torch.no_grad()` anew for each batch.

report = "https://github.com/jeanfeydy/geomloss/issues/57"
pins = ["geomloss==0.2.6", "scipy==1.16.3"]
kinds = ["graph-leak"]
fault = ["sinkhorn_divergence.py:616"]
"""

import torch
from geomloss import SamplesLoss
from torch import nn

from harness import confirm

torch.manual_seed(0)
generator = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 2))
sinkhorn = SamplesLoss("sinkhorn", blur=0.1, backend="tensorized")
optimizer = torch.optim.Adam(generator.parameters())
for _ in range(3):
    for real in torch.randn(10, 64, 2):
        loss = sinkhorn(generator(torch.randn(64, 4)), real)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    total = 0
    with torch.no_grad():
        for real in torch.randn(40, 64, 2):
            total += sinkhorn(generator(torch.randn(64, 4)), real)  #: blame
    print(f"validation loss {total.item() / 40:.3f}")
confirm(lambda: total.grad_fn is not None)
