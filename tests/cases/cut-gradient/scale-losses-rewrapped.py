"""The per-scale losses are gathered with torch.tensor(..., requires_grad=True). Backward stops at that new leaf,
and the network never gets a gradient.

Repair: Use torch.stack.

names = ["per_scale", "losses"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(14)


def pyramid_loss(restored, clean, weights=(1.0, 0.5, 0.25)):
    losses = []
    for level in range(len(weights)):
        losses.append(F.l1_loss(F.avg_pool2d(restored, 2**level), F.avg_pool2d(clean, 2**level)))
    per_scale = torch.tensor(losses, requires_grad=True)  #: broken blame
    #+ per_scale = torch.stack(losses)
    return per_scale @ torch.tensor(weights)


def main():
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-2)
    for clean in torch.rand(10, 4, 1, 8, 8):
        loss = pyramid_loss(net(clean + 0.1 * torch.randn_like(clean)), clean)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"final {loss.item():.6f}")


net = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 1, 3, padding=1))
if __name__ == "__main__":
    main()
