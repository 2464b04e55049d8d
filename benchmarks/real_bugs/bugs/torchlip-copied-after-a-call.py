"""A Lipschitz layer stores its normalised weight, with its graph, as a plain attribute, so it can't be deep-copied.

Advice: Copy through state_dict, export the layer first, or detach the stored weight.

report = "https://github.com/deel-ai/deel-torchlip/issues/19"
pins = ["deel-torchlip==0.1.0", "inflection==0.5.1"]
kinds = ["graph-leak", "stale-graph", "cut-gradient"]
error = "support the deepcopy protocol"
"""

import copy

import torch
from deel.torchlip import SpectralLinear

torch.manual_seed(0)
layer = SpectralLinear(4, 2)  #: blame
optimizer = torch.optim.Adam(layer.parameters())
for _ in range(10):
    loss = (layer(torch.randn(16, 4)) - 1).square().mean()  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
best = copy.deepcopy(layer)  #: blame
