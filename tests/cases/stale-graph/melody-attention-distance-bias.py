"""The learned distance bias is memoised per sequence length. The first time a length comes round again, at step 4,
its table has a freed graph.

Repair: Memoise only the integer offsets and look the bias up on every call.

error = "Trying to backward through the graph a second time"
names = ["self.tables", "tables", "bias"]
"""

import math

import torch
import torch.nn as nn
import torch.nn.functional as F


class DistanceAttention(nn.Module):
    def __init__(self, width, reach=6):
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width)
        self.by_offset = nn.Embedding(2 * reach + 1, 1)
        self.reach = reach
        self.tables = {}

    def position_bias(self, length):
        if length not in self.tables:
            steps = torch.arange(length)
            offsets = (steps[:, None] - steps).clamp(-self.reach, self.reach) + self.reach
            self.tables[length] = self.by_offset(offsets).squeeze(-1)  #: broken blame
        return self.tables[length]  #: broken blame
            #+ self.tables[length] = offsets
        #+ return self.by_offset(self.tables[length]).squeeze(-1)

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        scores = q @ k.transpose(1, 2) / math.sqrt(x.size(-1)) + self.position_bias(x.size(1))  #: blame
        return x + scores.softmax(-1) @ v


torch.manual_seed(9)
model = nn.Sequential(nn.Embedding(12, 8), DistanceAttention(8), nn.Linear(8, 12))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)

for length in [8, 12, 10, 12, 8, 14, 10, 8]:
    notes = torch.randint(12, (4, length))
    harmony = (notes.roll(1, dims=1) + 7) % 12
    loss = F.cross_entropy(model(notes).transpose(1, 2), harmony)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
