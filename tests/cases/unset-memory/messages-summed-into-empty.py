"""Messages are accumulated with index_add_ into a tensor from new_empty, so each sum starts from whatever the
memory held, finite or not. The printed loss is a separate baseline's, so that the output is the same in every run.

Repair: Use new_zeros.

names = ["inbox"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(13)
senders, receivers = torch.randint(0, 10, (2, 30))
message, readout = nn.Linear(4, 8), nn.Linear(8, 1)
baseline = nn.Linear(4, 1)
optimizer = torch.optim.Adam([*message.parameters(), *readout.parameters(), *baseline.parameters()], lr=1e-2)


def propagate(nodes):
    sent = message(nodes[senders]).relu()
    inbox = sent.new_empty(len(nodes), sent.shape[1])  #: broken blame
    #+ inbox = sent.new_zeros(len(nodes), sent.shape[1])
    inbox.index_add_(0, receivers, sent)
    return readout(inbox)


for nodes in torch.randn(6, 10, 4):
    loss = F.mse_loss(propagate(nodes), nodes[:, :1])
    baseline_loss = F.mse_loss(baseline(nodes), nodes[:, :1])
    optimizer.zero_grad()
    (loss + baseline_loss).backward()
    optimizer.step()
print(f"final {baseline_loss.item():.6f}")
