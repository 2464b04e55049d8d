"""reset_parameters drops the result of torch.full, so one weight of the layer stays unset.

Advice: Initialise the layer's l2 after building it, or have the library fill it.

report = "https://github.com/pyg-team/pytorch_geometric/pull/10203"
pins = ["torch-geometric==2.6.1"]
kinds = ["unset-memory"]
fault = ["rgat_conv.py:291"]
"""

import torch
from torch_geometric.nn import RGATConv

from harness import confirm

torch.manual_seed(0)
layer = RGATConv(8, 4, num_relations=2, mod="scaled")  #: blame
optimizer = torch.optim.Adam(layer.parameters())
edges, relations = torch.randint(10, (2, 30)), torch.randint(2, (30,))
for _ in range(10):
    loss = (layer(torch.randn(10, 8), edges, relations) - 1).square().mean()  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
# In this mode, PyTorch fills unset memory with NaN.
confirm(lambda: torch.use_deterministic_algorithms(True) or RGATConv(8, 4, num_relations=2).l2.isnan().all())
