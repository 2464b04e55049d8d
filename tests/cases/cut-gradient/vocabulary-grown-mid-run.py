"""The embedding's parameter is replaced by a larger one that the optimizer does not know.

Repair: Give the new parameter to the optimizer.

names = ["self.embed.weight", "embed"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(3)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Embedding(10, 6), nn.Linear(6, 2)

    def add_tokens(self, count):
        grown = torch.cat([self.embed.weight.data, torch.randn(count, 6)])
        self.embed.weight = nn.Parameter(grown)  #: blame

    def forward(self, ids):
        return self.out(self.embed(ids).mean(1))


model = Classifier()
opt = torch.optim.Adam(model.parameters(), lr=0.02)
for step in range(30):
    if step == 8:
        model.add_tokens(4)  #: blame
        #+ opt.add_param_group({"params": [model.embed.weight]})
    ids = torch.randint(len(model.embed.weight), (8, 3))
    loss = F.cross_entropy(model(ids), ids[:, 0] % 2)
    model.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
