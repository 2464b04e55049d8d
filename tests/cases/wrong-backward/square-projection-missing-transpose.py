"""The input's gradient is multiplied by the weight instead of its transpose. The weight is square, so the shapes
agree.

Repair: Multiply by weight.T.

names = ["Project"]
"""

import torch
import torch.nn.functional as F
from kernels_broken import Project  #: broken
#+ from kernels_fixed import Project
from torch import nn

torch.manual_seed(23)
stem, head = nn.Linear(5, 8), nn.Linear(8, 2)
mixing = nn.Parameter(torch.randn(8, 8) / 3)
optimizer = torch.optim.SGD([*stem.parameters(), mixing, *head.parameters()], lr=0.1)

for x in torch.randn(10, 16, 5):
    hidden = Project.apply(stem(x).tanh(), mixing)
    loss = F.cross_entropy(head(hidden.tanh()), (x[:, 0] > 0).long())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")


#== kernels_broken.py -> kernels_fixed.py
import torch


class Project(torch.autograd.Function):
    @staticmethod
    def forward(x, weight):
        return x @ weight

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, grad):
        x, weight = ctx.saved_tensors
        grad_x = grad @ weight  #: broken blame
        #+ grad_x = grad @ weight.T
        grad_weight = x.T @ grad
        return grad_x, grad_weight
