"""Padding is zeroed in the softmax's output through .data. The softmax saved that output, so its backward uses rows
that no longer sum to one and gives the padded scores no gradient.

Repair: Use the out-of-place masked_fill.

names = ["attention"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(18)


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.score = nn.Linear(5, 1)
        self.answer = nn.Linear(5, 1)

    def forward(self, memory, padding):
        attention = F.softmax(self.score(memory).squeeze(2), dim=1)
        attention.data.masked_fill_(padding, 0.0)  #: broken blame
        #+ attention = attention.masked_fill(padding, 0.0)
        return self.answer(torch.bmm(attention.unsqueeze(1), memory).squeeze(1))


reader = Reader()
optimizer = torch.optim.SGD(reader.parameters(), lr=0.3)
for memory in torch.randn(12, 8, 6, 5):
    padding = torch.arange(6) >= torch.randint(2, 6, (8, 1))
    loss = F.mse_loss(reader(memory, padding), memory[:, 0, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
