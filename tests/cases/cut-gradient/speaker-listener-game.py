"""The speaker's message is the argmax of its logits, so only the listener learns, although both are in the
optimizer.

Repair: Use a straight-through Gumbel softmax.

names = ["message", "logits", "speaker"]
"""

import itertools

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(30)
SYMBOLS = 6
speaker = nn.Sequential(nn.Linear(4, 12), nn.Tanh(), nn.Linear(12, SYMBOLS))
listener = nn.Sequential(nn.Linear(SYMBOLS, 12), nn.Tanh(), nn.Linear(12, 4))
optimizer = torch.optim.Adam(itertools.chain(speaker.parameters(), listener.parameters()), lr=1e-2)


def play(objects):
    logits = speaker(F.one_hot(objects, 4).float())
    message = F.one_hot(logits.argmax(dim=1), SYMBOLS).float()  #: broken blame
    #+ message = F.gumbel_softmax(logits, hard=True)
    return F.cross_entropy(listener(message), objects)


for objects in torch.randint(0, 4, (14, 16)):
    optimizer.zero_grad()
    loss = play(objects)
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
