"""A trainable adapter was added inside the no_grad block that runs the frozen backbone. It is in the optimizer but
never gets a gradient.

Repair: Apply the adapter after the no_grad block.

names = ["self.adapter", "adapter", "x", "hidden"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(28)


class Tuned(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(nn.Linear(8, 16), nn.GELU()).requires_grad_(False)
        self.adapter = nn.Sequential(nn.Linear(16, 4), nn.GELU(), nn.Linear(4, 16))
        self.head = nn.Linear(16, 2)

    def forward(self, x):
        with torch.no_grad():  #: blame
            hidden = self.backbone(x)
            hidden = hidden + self.adapter(hidden)  #: broken blame
        #+ hidden = hidden + self.adapter(hidden)
        return self.head(hidden)


model = Tuned()
optimizer = torch.optim.AdamW(
    [{"params": model.adapter.parameters(), "lr": 3e-2}, {"params": model.head.parameters(), "lr": 1e-2}]
)
for x in torch.randn(12, 16, 8):
    loss = F.cross_entropy(model(x), (x[:, 0] * x[:, 1] > 0).long())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
