"""The head and the loss run in chunks along the sequence, and one pass takes their sum."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(116)
embed, head = nn.Embedding(20, 16), nn.Linear(16, 20, bias=False)
head.weight = embed.weight
opt = torch.optim.AdamW(embed.parameters(), lr=0.01)
for ids in torch.randint(20, (4, 6, 13)):
    h, targets = embed(ids[:, :-1]).tanh(), ids[:, 1:]
    #- loss = F.cross_entropy(head(h).flatten(0, 1), targets.flatten())
    loss = sum(F.cross_entropy(head(a).mT, b) for a, b in zip(h.chunk(3, 1), targets.chunk(3, 1))) / 3  #+
    opt.zero_grad()
    loss.backward()
    opt.step()
