import torch
import torch.nn as nn
import torch.nn.functional as F

from ewc_broken import Consolidator

torch.manual_seed(4)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
memory = Consolidator(model, strength=5.0)
inputs = torch.randn(48, 8)
labels = inputs[:, :3].argmax(dim=1)

for task in range(3):
    shuffled = inputs[:, torch.randperm(8)]
    for epoch in range(2):
        for x, y in zip(shuffled.split(16), labels.split(16)):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x), y) + memory.penalty()
            loss.backward()
            optimizer.step()
    memory.register(shuffled[:6], labels[:6])

print(f"final {loss.item():.6f}")
