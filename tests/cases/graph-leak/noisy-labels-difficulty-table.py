"""Per-sample losses are written, still attached, into a persistent table, whose graph then links every step of the
run.

Repair: Detach the losses before storing them.

names = ["difficulty", "per_sample"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(41)
SIZE = 128
features = torch.randn(SIZE, 10)
labels = features[:, :4].argmax(1)
labels[:12] = torch.randint(4, (12,))

model = nn.Sequential(nn.Linear(10, 24), nn.ReLU(), nn.Linear(24, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
difficulty = torch.zeros(SIZE)

for epoch in range(5):
    for index in torch.randperm(SIZE).split(16):
        per_sample = F.cross_entropy(model(features[index]), labels[index], reduction="none")
        loss = per_sample.topk(14, largest=False).values.mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        difficulty[index] = 0.7 * difficulty[index] + 0.3 * per_sample  #: broken blame
        #+ difficulty[index] = 0.7 * difficulty[index] + 0.3 * per_sample.detach()

print("suspect labels", sorted(difficulty.topk(8).indices.tolist()))
print(f"final {loss.item():.6f}")
