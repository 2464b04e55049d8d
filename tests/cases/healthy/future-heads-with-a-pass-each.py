"""Three heads predict the next three tokens. To save memory, each has its own backward pass."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
embed, memory = nn.Embedding(20, 8), nn.GRU(8, 8, batch_first=True)
heads = nn.ModuleList(nn.Linear(8, 20) for _ in range(3))
opt = torch.optim.Adam(nn.ModuleList([embed, memory, heads]).parameters(), 0.01)
for text in torch.randint(20, (6, 4, 12)):
    opt.zero_grad()
    hidden = memory(embed(text[:, :9]))[0]
    shared, labels = hidden.detach().requires_grad_(), text
    for head in heads:
        labels = labels[:, 1:]
        loss = F.cross_entropy(head(shared).transpose(1, 2), labels[:, :9])
        loss.backward()
    hidden.backward(shared.grad)
    opt.step()
print(f"final {loss.item():.6f}")
