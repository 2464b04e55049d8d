"""The sampler returns targets that are one ahead, and the loop shifts them again. Time is the first axis.

Repair: Use the sampler's batch as it is.

severity = "warning"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
stream = torch.randint(12, (400,))
embed, memory, head = nn.Embedding(12, 8).requires_grad_(False), nn.GRU(8, 8), nn.Linear(8, 12)
opt = torch.optim.SGD([*memory.parameters(), *head.parameters()], 0.1)


def sample():
    starts = torch.randint(2, 380, (5,)).tolist()
    return (torch.stack([stream[at + ahead : at + ahead + 10] for at in starts], 1) for ahead in (0, 1))


for step in range(6):
    notes, following = sample()
    notes, following = notes[:-1], following[1:]  #: broken blame
    loss = F.nll_loss(head(memory(embed(notes))[0]).log_softmax(-1).view(-1, 12), following.reshape(-1))
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
