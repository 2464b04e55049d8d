"""The clean loss is differentiated twice, once for the attack and once for the update. The graph is retained, and
no weight changes in between.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(23)
model = nn.Sequential(nn.Conv1d(1, 4, 3), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(24, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for batch in torch.randn(10, 12, 1, 8):
    labels = (batch.sum((1, 2)) > 0).long()
    x = batch.clone().requires_grad_()
    clean_loss = F.cross_entropy(model(x), labels)
    (direction,) = torch.autograd.grad(clean_loss, x, retain_graph=True)
    attacked = x.detach() + 0.1 * direction.sign()
    loss = 0.5 * clean_loss + 0.5 * F.cross_entropy(model(attacked), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
