"""The Dice loss thresholds the probabilities first. A comparison has no derivative, so the loss has no graph.

Repair: Use the probabilities themselves.

error = "does not require grad and does not have a grad_fn"
names = ["mask", "probabilities"]
"""

import torch
from torch import nn

torch.manual_seed(34)


class DiceLoss(nn.Module):
    def forward(self, logits, truth):
        probabilities = torch.sigmoid(logits)
        mask = (probabilities > 0.5).float()  #: broken blame
        #+ mask = probabilities
        overlap = (mask * truth).sum()
        return 1 - (2 * overlap + 1) / (mask.sum() + truth.sum() + 1)


segmenter = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 1, 1))
criterion = DiceLoss()
optimizer = torch.optim.Adam(segmenter.parameters(), lr=1e-2)
for tiles in torch.randn(6, 3, 1, 8, 8):
    loss = criterion(segmenter(tiles), (tiles > 0.3).float())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
