import torch
import torch.nn.functional as F
from prototypes_fixed import PrototypeLoss
from torch import nn

torch.manual_seed(49)
encoder = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 4))
classifier = nn.Linear(4, 3)
criterion = PrototypeLoss(momentum=0.9)
optimizer = torch.optim.SGD([*encoder.parameters(), *classifier.parameters()], lr=0.05)
labels = torch.arange(18) % 3

for step in range(8):
    features = encoder(torch.randn(18, 6) + labels[:, None])
    loss = F.cross_entropy(classifier(features), labels) + 0.1 * criterion(features, labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
