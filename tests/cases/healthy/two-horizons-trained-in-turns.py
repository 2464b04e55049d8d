"""One head predicts the next token and another the token after that. Each step trains one of them."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
embed, memory = nn.Embedding(8, 8), nn.GRU(8, 8, batch_first=True)
near, far = nn.Linear(8, 8), nn.Linear(8, 8)
opt = torch.optim.Adam(nn.ModuleList([embed, memory, near, far]).parameters(), 0.01)
for step, text in enumerate(torch.randint(8, (12, 4, 14))):
    hidden, labels = memory(embed(text))[0], text[:, 1:]
    if step % 2:
        loss = F.cross_entropy(near(hidden)[:, :-1].transpose(1, 2), labels)
    else:
        loss = F.cross_entropy(far(hidden)[:, :-2].transpose(1, 2), labels[:, 1:])
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
