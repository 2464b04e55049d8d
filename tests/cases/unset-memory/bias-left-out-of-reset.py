"""reset_parameters initialises the weight and forgets the bias.

Repair: Zero the bias.

names = ["self.bias", "bias"]
"""

import math

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(19)


class GraphConvolution(nn.Module):
    def __init__(self, n_in, n_out):
        super().__init__()
        self.weight = nn.Parameter(torch.Tensor(n_in, n_out))
        self.bias = nn.Parameter(torch.Tensor(n_out))  #: blame
        self.reset_parameters()

    def reset_parameters(self):
        bound = 1 / math.sqrt(self.weight.size(1))
        self.weight.data.uniform_(-bound, bound)
        #+ self.bias.data.zero_()

    def forward(self, x, adjacency):
        return adjacency @ x @ self.weight + self.bias


layer, x, adjacency = GraphConvolution(4, 3), torch.randn(9, 4), torch.rand(9, 9).softmax(1)
opt = torch.optim.Adam(layer.parameters(), lr=0.01)
for _ in range(8):
    loss = F.cross_entropy(layer(x, adjacency), torch.arange(9) % 3)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
