import functools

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

    @functools.cached_property
    def position_bias(self):
        return self.table(self.offsets).squeeze(-1)

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        scores = q @ k.mT / q.shape[-1] ** 0.5 + self.position_bias
        return scores.softmax(-1) @ v


attention = WindowAttention()
optimizer = torch.optim.AdamW(attention.parameters(), lr=1e-2)
for x in torch.randn(6, 4, 5, 8):
    loss = F.mse_loss(attention(x), x.roll(1, dims=1))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"final {loss.item():.6f}")
