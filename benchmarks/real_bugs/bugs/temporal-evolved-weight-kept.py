"""EvolveGCNO keeps its evolved weight, and that weight's graph, from one epoch to the next.

Advice: Call layer.reinitialize_weight() at the start of each epoch, before the snapshots; or, to carry the weight over,
set layer.weight = layer.weight.detach() after optimizer.step().

report = "https://github.com/benedekrozemberczki/pytorch_geometric_temporal/issues/305"
pins = ["torch-geometric-temporal==0.56.2", "torch-geometric==2.6.1"]
kinds = ["stale-graph"]
error = "backward through the graph a second time"
fault = ["evolvegcno.py:189"]
"""

import torch
from torch import nn

from harness import stand_in

stand_in("torch_geometric_temporal.dataset", "torch_geometric_temporal.signal")
import torch_geometric  # It must see that torch_sparse is absent.

stand_in("torch_sparse")
from torch_geometric_temporal.nn.recurrent import EvolveGCNO

torch.manual_seed(0)
layer, head = EvolveGCNO(4), nn.Linear(4, 1)
optimizer = torch.optim.Adam([*layer.parameters(), *head.parameters()])
edges = torch_geometric.utils.to_undirected(torch.randint(10, (2, 20)))
snapshots = [(torch.randn(10, 4), torch.randn(10, 1)) for _ in range(3)]
for _ in range(10):
    loss = 0
    for features, target in snapshots:
        hidden = layer(features, edges)  #: blame
        loss = loss + nn.functional.mse_loss(head(hidden.relu()), target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
