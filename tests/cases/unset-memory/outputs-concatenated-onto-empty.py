"""The list of outputs starts from a torch.empty row, which stays in the result.

Repair: Start from zero rows.

names = ["outputs"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(21)
cell, head = nn.GRUCell(2, 5), nn.Linear(5, 1)


def encode(sequence):
    outputs = torch.empty(1, sequence.size(1), 5)  #: broken blame
    #+ outputs = torch.empty(0, sequence.size(1), 5)
    h = None
    for frame in sequence:
        h = cell(frame, h)
        outputs = torch.cat([outputs, h[None]])
    return outputs.mean(0)


opt = torch.optim.Adam([*cell.parameters(), *head.parameters()], lr=0.01)
for sequence in torch.randn(8, 4, 6, 2):
    loss = F.mse_loss(head(encode(sequence)), sequence[0, :, :1])
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
