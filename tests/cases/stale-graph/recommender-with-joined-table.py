"""The joined table is computed once. cat saves nothing, so every pass runs through it without an error, but it
keeps the first step's values while the parameters move.

Repair: Join the parameters in forward.

names = ["self.table", "table"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(5)
USERS, ITEMS = 12, 20


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.users = nn.Parameter(0.3 * torch.randn(USERS, 8))
        self.items = nn.Parameter(0.3 * torch.randn(ITEMS, 8))
        self.head = nn.Linear(8, 1)
        self.table = torch.cat([self.users, self.items])  #: broken blame

    def forward(self, picks):
        vectors = self.table[:USERS] * (picks @ self.table[USERS:])  #: broken blame
        #+ table = torch.cat([self.users, self.items])
        #+ vectors = table[:USERS] * (picks @ table[USERS:])
        return self.head(vectors).squeeze(1)


picks = (torch.rand(USERS, ITEMS) < 0.3).float()
spend = picks @ torch.rand(ITEMS)
model = Recommender()
optimizer = torch.optim.Adam(model.parameters(), lr=3e-2)

for step in range(12):
    loss = F.mse_loss(model(picks), spend)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
