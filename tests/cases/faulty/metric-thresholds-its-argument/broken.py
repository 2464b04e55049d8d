import torch
import torch.nn.functional as F
from metrics_broken import Accuracy
from torch import nn

torch.manual_seed(16)
tagger = nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 4))
optimizer = torch.optim.Adam(tagger.parameters(), lr=1e-2)
accuracy = Accuracy()

for step, x in enumerate(torch.randn(10, 16, 6), start=1):
    tags = (x[:, :4] > 0).float()
    probabilities = tagger(x).sigmoid()
    loss = F.binary_cross_entropy(probabilities, tags)
    if step % 4 == 0:
        accuracy.update(probabilities, tags)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
