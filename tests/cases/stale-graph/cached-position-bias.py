"""The relative position bias is looked up in a learned table by a cached_property, so every batch uses the first
batch's lookup and its graph.

Repair: Make it a plain property.

error = "Trying to backward through the graph a second time"
names = ["self.position_bias", "position_bias"]
"""

import functools  #: broken
#: broken
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(20)


class WindowAttention(nn.Module):
    def __init__(self, width=8, window=5):
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width)
        self.table = nn.Embedding(2 * window - 1, 1)
        places = torch.arange(window)
        self.register_buffer("offsets", places[:, None] - places + window - 1)

    @functools.cached_property  #: broken blame
    #+ @property
    def position_bias(self):  #: blame
        return self.table(self.offsets).squeeze(-1)  #: blame

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        scores = q @ k.mT / q.shape[-1] ** 0.5 + self.position_bias  #: blame
        return scores.softmax(-1) @ v


attention = WindowAttention()
optimizer = torch.optim.AdamW(attention.parameters(), lr=1e-2)
for x in torch.randn(6, 4, 5, 8):
    loss = F.mse_loss(attention(x), x.roll(1, dims=1))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"final {loss.item():.6f}")
