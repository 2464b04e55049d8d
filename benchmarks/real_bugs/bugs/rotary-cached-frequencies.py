"""The cache of frequencies keeps its graph once the whole model is unfrozen, and the next step reuses it.

Advice: Don't cache (cache_if_possible=False), keep the frequencies frozen, or have the library detach its cache.

report = "https://github.com/lucidrains/rotary-embedding-torch/issues/18"
pins = ["rotary-embedding-torch==0.5.2", "einops==0.8.1", "beartype==0.22.2"]
kinds = ["stale-graph"]
error = "backward through the graph a second time"
fault = ["rotary_embedding_torch.py:273", "rotary_embedding_torch.py:265"]
"""

import torch
from rotary_embedding_torch import RotaryEmbedding
from torch import nn

torch.manual_seed(0)
model = nn.ModuleDict({"queries": nn.Linear(8, 8), "rotary": RotaryEmbedding(dim=8)})
model.requires_grad_(True)  #: blame
optimizer = torch.optim.Adam(model.parameters())
for _ in range(10):
    tokens = torch.randn(2, 1, 6, 8)
    queries = model.rotary.rotate_queries_or_keys(model.queries(tokens))  #: blame
    loss = (queries - tokens).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
