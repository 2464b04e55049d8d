"""A masked language model. The numbers of masked tokens differ only by chance."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(30, 8), nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), nn.Linear(8, 30))
opt = torch.optim.SGD(model.parameters(), 0.1)
for window in torch.randint(1, 30, (6, 4, 3, 16)):
    opt.zero_grad()
    for words in window:
        hidden = torch.rand(words.shape) < 0.15
        hidden[0, 0] = True
        loss = F.cross_entropy(model(words * ~hidden).transpose(1, 2), words.masked_fill(~hidden, -100)) / 4
        loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
