"""retain_graph=True is needed because two losses share one trunk forward pass. The second backward frees the graph,
and the optimizer steps only after both.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

trunk = nn.Sequential(nn.Linear(8, 24), nn.ReLU(inplace=True))
classifier = nn.Linear(24, 3)
regressor = nn.Linear(24, 1)
optimizer = torch.optim.Adam(nn.ModuleList([trunk, classifier, regressor]).parameters(), lr=1e-2)
inputs = torch.randn(128, 8)
labels, amounts = inputs[:, :3].argmax(dim=1), inputs[:, 3:].sum(dim=1, keepdim=True)
class_pull = []

for epoch in range(4):
    for x, label, amount in zip(inputs.split(32), labels.split(32), amounts.split(32)):
        optimizer.zero_grad()
        shared = trunk(x)
        class_loss = F.cross_entropy(classifier(shared), label)
        amount_loss = 0.3 * F.mse_loss(regressor(shared), amount)
        class_loss.backward(retain_graph=True)
        class_pull.append(trunk[0].weight.grad.norm())
        amount_loss.backward()
        optimizer.step()

print(f"mean classifier pull {torch.stack(class_pull).mean():.4f}")
print(f"final {(class_loss + amount_loss).item():.6f}")
