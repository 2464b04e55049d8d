"""Each micro-batch is one document, and all documents should weigh the same.

notes = ["loss-misuse"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
tagger = nn.Sequential(nn.Embedding(30, 8), nn.Tanh(), nn.Linear(8, 5))
opt = torch.optim.SGD(tagger.parameters(), 0.5)
for step in range(6):
    opt.zero_grad()
    for length in (4, 40, 10):
        words = torch.randint(30, (1, length))
        #| words = torch.randint(30, (length,))
        loss = F.cross_entropy(tagger(words).view(-1, 5), words.view(-1) % 5) / 3
        loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
