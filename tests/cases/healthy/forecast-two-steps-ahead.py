"""The model predicts the state after the next one, on purpose.

notes = ["loss-misuse"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
embed, memory, head = nn.Embedding(6, 8), nn.GRU(8, 8, batch_first=True), nn.Linear(8, 6)
opt = torch.optim.Adam(nn.ModuleList([embed, memory, head]).parameters(), 0.01)
for states in torch.randint(6, (6, 4, 12)):
    loss = F.cross_entropy(head(memory(embed(states[:, :-2]))[0]).transpose(1, 2), states[:, 2:])
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
