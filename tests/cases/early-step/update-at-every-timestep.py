"""All time steps' losses are computed, then each is backpropagated and stepped in turn.

Repair: Step once after the loop.

error = "modified by an inplace operation"
names = ["cell", "head", "head.weight", "cell.weight_hh"]
"""

import itertools

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(18)
cell, head = nn.RNNCell(2, 6), nn.Linear(6, 2)
opt = torch.optim.RMSprop([*cell.parameters(), *head.parameters()], lr=0.01)


def unroll(sequence):
    h, losses = None, []
    for now, following in itertools.pairwise(sequence):
        h = cell(now, h)
        losses.append(F.mse_loss(head(h), following))
    return losses


for sequence in torch.randn(4, 5, 3, 2):
    opt.zero_grad()
    for loss in unroll(sequence):
        loss.backward(retain_graph=True)
        opt.step()  #: broken blame
    #+ opt.step()

print(f"final {loss.item():.6f}")
