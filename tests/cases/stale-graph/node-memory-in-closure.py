"""A closure keeps each node's memory between event batches, and the memory holds the graph of the batch that last
updated it.

Repair: Detach the memory at the start of each batch.

error = "Trying to backward through the graph a second time"
names = ["memory"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(25)


def make_tracker(nodes, width):
    cell = nn.GRUCell(2, width)
    memory = torch.zeros(nodes, width)

    def track(ids, messages):
        nonlocal memory
        #+ memory = memory.detach()
        updated = cell(messages, memory[ids])  #: blame
        memory = memory.index_copy(0, ids, updated)  #: blame
        return updated

    return track, list(cell.parameters())


track, params = make_tracker(nodes=10, width=6)
scorer = nn.Bilinear(6, 6, 1)
optimizer = torch.optim.Adam(params + list(scorer.parameters()), lr=1e-2)
for batch in range(8):
    messages = torch.randn(8, 2)
    source, destination = track(torch.randperm(10)[:8], messages).chunk(2)
    linked = (messages[:4, :1] * messages[4:, :1] > 0).float()
    loss = F.binary_cross_entropy_with_logits(scorer(source, destination), linked)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
