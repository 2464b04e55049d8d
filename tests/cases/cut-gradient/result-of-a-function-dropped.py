"""The Function's result is not kept, so its backward never runs.

Repair: Keep it.

severity = "warning"
says = ["backward never runs"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)
        #| return x.clone()
        #| return x.view_as(x)
        #| return x + 0.5

    @staticmethod
    def backward(ctx, grad):
        return grad


def marked(x):
    return Reverse.apply(x)  #: blame


body, head = nn.Linear(4, 8), nn.Linear(8, 1)
opt = torch.optim.SGD([*body.parameters(), *head.parameters()], 0.05)
for x in torch.randn(6, 8, 4):
    features = body(x)
    Reverse.apply(features)  #: broken blame
    #| reversed_features = marked(features)
    #| shown = Reverse.apply(features).detach().norm()
    #| Reverse.apply(features)
    #+ features = Reverse.apply(features)
    loss = F.mse_loss(head(features), x[:, :1])
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
