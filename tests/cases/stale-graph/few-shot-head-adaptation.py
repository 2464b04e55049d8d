"""The inner-loop autograd.grad call frees the support loss's graph, and the outer loss includes that support loss
as a regulariser.

Repair: Pass create_graph=True to the inner gradient.

error = "Trying to backward through the graph a second time"
names = ["features", "support_loss", "support"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(2)
body = nn.Sequential(nn.Linear(1, 16), nn.Tanh())
head = torch.zeros(16, 1, requires_grad=True)
optimizer = torch.optim.Adam([*body.parameters(), head], lr=1e-2)


def episode():
    x = torch.rand(10, 1) * 4 - 2
    y = torch.sin(x + torch.rand(()))
    features = body(x)
    support_loss = F.mse_loss(features[:5] @ head, y[:5])
    (slope,) = torch.autograd.grad(support_loss, head)  #: broken blame
    #+ (slope,) = torch.autograd.grad(support_loss, head, create_graph=True)
    query_loss = F.mse_loss(features[5:] @ (head - 0.1 * slope), y[5:])
    return query_loss + 0.1 * support_loss  #: blame


for step in range(6):
    optimizer.zero_grad()
    loss = (episode() + episode()) / 2
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
