"""The affine matrix is assembled with torch.tensor from the sine and cosine of the predicted angle, which copies
their values and drops their history.

Repair: Assemble the matrix with torch.stack.

error = "does not require grad and does not have a grad_fn"
names = ["matrix", "angle", "c", "s"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


def rotate(image, angle):
    c, s, zero = torch.cos(angle), torch.sin(angle), torch.zeros(())
    matrix = torch.tensor([c, -s, zero, s, c, zero]).view(1, 2, 3)  #: broken blame
    #+ matrix = torch.stack([c, -s, zero, s, c, zero]).view(1, 2, 3)
    grid = F.affine_grid(matrix, image.shape, align_corners=False)
    return F.grid_sample(image, grid, align_corners=False)


class Aligner(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU(inplace=True), nn.Flatten())
        self.to_angle = nn.Linear(4 * 6 * 6, 1)

    def forward(self, moving, reference):
        angle = self.to_angle(self.features(torch.cat([moving, reference], dim=1))).squeeze()
        return rotate(moving, angle), angle.item()


def make_pair():
    moving = F.interpolate(torch.rand(1, 1, 3, 3), size=8, mode="bilinear")
    return moving, rotate(moving, 0.2 + 0.3 * torch.rand(()))


model = Aligner()
optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)

for step in range(20):
    moving, reference = make_pair()
    warped, radians = model(moving, reference)
    loss = F.mse_loss(warped, reference)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"last angle {radians:.3f}")
print(f"final {loss.item():.6f}")
