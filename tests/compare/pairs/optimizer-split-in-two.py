"""One optimizer becomes two, in the other order."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(67)
body, head = nn.Linear(8, 16), nn.Linear(16, 1)
#- opts = [torch.optim.NAdam([*body.parameters(), *head.parameters()])]
opts = [torch.optim.NAdam(each.parameters()) for each in (head, body)]  #+
for x in torch.randn(5, 12, 8):
    F.mse_loss(head(body(x).relu()), x[:, :1]).backward()
    for opt in opts:
        opt.step()
        opt.zero_grad()
