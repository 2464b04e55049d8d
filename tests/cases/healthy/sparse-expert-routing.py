"""Top-1 routing leaves some experts without tokens, so their grad is None on many steps. The argmax only selects;
the router learns through the gate probability and the balance term, whose count factor is non-differentiable by
design.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class SwitchLayer(nn.Module):
    def __init__(self, dim, experts):
        super().__init__()
        self.router = nn.Linear(dim, experts)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(dim, 12), nn.ReLU(inplace=True), nn.Linear(12, dim)) for _ in range(experts)
        )

    def forward(self, x):
        gates = self.router(x).softmax(dim=1)
        chosen = gates.argmax(dim=1)
        output = torch.zeros_like(x)
        for index, expert in enumerate(self.experts):
            rows = (chosen == index).nonzero().squeeze(1)
            if len(rows):
                output.index_add_(0, rows, gates[rows, index, None] * expert(x[rows]))
        share = F.one_hot(chosen, len(self.experts)).float().mean(dim=0)
        return output, len(self.experts) * (share * gates.mean(dim=0)).sum()


layer = SwitchLayer(dim=6, experts=8)
optimizer = torch.optim.Adam(layer.parameters(), lr=1e-2)

for step in range(30):
    x = torch.randn(6, 6)
    output, balance = layer(x)
    loss = F.mse_loss(output, x.abs()) + 0.01 * balance
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
