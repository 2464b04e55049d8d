"""A dataclass carries the recurrent memory from one update to the next. retain_graph=True keeps the old graph,
whose saved weights the optimizer has since changed.

Repair: Detach the memory after each update and remove retain_graph=True.

error = "modified by an inplace operation"
names = ["belief.memory", "memory", "belief"]
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(19)


@dataclass
class Belief:
    memory: torch.Tensor
    frames_seen: int = 0


cell, decoder = nn.GRUCell(3, 10), nn.Linear(10, 3)
optimizer = torch.optim.Adam([*cell.parameters(), *decoder.parameters()], lr=1e-2)


def observe(belief, frame):
    return Belief(cell(frame, belief.memory), belief.frames_seen + 1)  #: blame


video = torch.randn(25, 4, 3).cumsum(0) / 5
belief = Belief(torch.zeros(4, 10))
for start in range(0, 24, 4):
    errors = []
    for t in range(start, start + 4):
        belief = observe(belief, video[t])  #: blame
        errors.append(F.mse_loss(decoder(belief.memory), video[t + 1]))
    loss = torch.stack(errors).mean()
    optimizer.zero_grad()
    loss.backward(retain_graph=True)  #: broken
    #+ loss.backward()
    optimizer.step()
    #+ belief.memory = belief.memory.detach()
print(f"final {loss.item():.6f}")
