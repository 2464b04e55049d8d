"""Edge-popup. The weights stay frozen at their random values and only the scores learn, through a top-k mask whose
backward is the identity on purpose.

deep_notes = ["wrong-backward"]
"""

import math

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(1)


class GetSubnet(torch.autograd.Function):
    @staticmethod
    def forward(ctx, scores, k):
        out = scores.clone()
        _, idx = scores.flatten().sort()
        j = int((1 - k) * scores.numel())
        flat_out = out.flatten()
        flat_out[idx[:j]] = 0
        flat_out[idx[j:]] = 1
        return out

    @staticmethod
    def backward(ctx, g):
        return g, None


class SupermaskLinear(nn.Linear):
    def __init__(self, n_in, n_out):
        super().__init__(n_in, n_out, bias=False)
        self.scores = nn.Parameter(torch.Tensor(self.weight.size()))
        nn.init.kaiming_uniform_(self.scores, a=math.sqrt(5))
        nn.init.kaiming_normal_(self.weight, nonlinearity="relu")
        self.weight.requires_grad = False

    def forward(self, x):
        return F.linear(x, self.weight * GetSubnet.apply(self.scores.abs(), 0.5))


model = nn.Sequential(SupermaskLinear(6, 40), nn.ReLU(), SupermaskLinear(40, 3))
optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.1, momentum=0.9)
for step in range(50):
    x = torch.randn(32, 6)
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x), x[:, :3].argmax(1))
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
