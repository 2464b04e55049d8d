"""The Dice loss thresholds the probabilities as the metric does. The comparison has no derivative, so the loss has
no graph.

Repair: Use the probabilities themselves.

error = "does not require grad and does not have a grad_fn"
names = ["predicted", "probability", "logits"]
"""

import torch
import torch.nn as nn


class DiceLoss(nn.Module):
    def __init__(self, smooth=1.0):
        super().__init__()
        self.smooth = smooth

    def forward(self, logits, mask):
        probability = torch.sigmoid(logits).flatten(1)
        predicted = (probability > 0.5).float()  #: broken blame
        #+ predicted = probability
        mask = mask.flatten(1)
        overlap = (predicted * mask).sum(1)
        return 1 - ((2 * overlap + self.smooth) / (predicted.sum(1) + mask.sum(1) + self.smooth)).mean()


def tiles(count):
    mask = torch.zeros(count, 1, 10, 10)
    mask[torch.arange(count), 0, torch.randint(10, (count,))] = 1
    return torch.utils.data.TensorDataset(mask + 0.3 * torch.randn(count, 3, 10, 10), mask)


torch.manual_seed(24)
loader = torch.utils.data.DataLoader(tiles(16), batch_size=4, shuffle=True)
model = nn.Sequential(nn.Conv2d(3, 6, 3, padding=1), nn.ReLU(), nn.Conv2d(6, 1, 1))
criterion = DiceLoss()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for epoch in range(2):
    for image, mask in loader:
        logits = model(image)
        accuracy = ((logits > 0) == mask.bool()).float().mean().item()
        loss = criterion(logits, mask)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch} pixel accuracy {accuracy:.3f}")
print(f"final {loss.item():.6f}")
