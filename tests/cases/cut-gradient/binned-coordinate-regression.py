"""The head scores position bins and the loss is taken on the argmax of those scores. The index has no derivative,
so the loss has no graph.

Repair: Decode with the softmax-weighted mean of the bin indices.

error = "does not require grad and does not have a grad_fn"
names = ["bins", "logits", "coords"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
NUM_BINS = 16


class CoordNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(10, 32), nn.ReLU(inplace=True))
        self.head = nn.Linear(32, 3 * NUM_BINS)

    def forward(self, x):
        return self.head(self.body(x)).view(-1, 3, NUM_BINS)


def decode(logits):
    bins = logits.argmax(dim=-1).float()  #: broken blame
    #+ bins = (logits.softmax(dim=-1) * torch.arange(NUM_BINS)).sum(dim=-1)
    return 2.0 * bins / (NUM_BINS - 1) - 1.0


def confidence(logits):
    return logits.detach().softmax(dim=-1).amax(dim=-1).mean().item()


features = torch.randn(128, 10)
positions = torch.tanh(features @ torch.randn(10, 3) * 0.3)
model = CoordNet()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for epoch in range(4):
    for x, target in zip(features.split(32), positions.split(32)):
        logits = model(x)
        sharpness = confidence(logits)
        coords = decode(logits)
        loss = F.smooth_l1_loss(coords, target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch} confidence {sharpness:.3f}")

print(f"final {loss.item():.6f}")
