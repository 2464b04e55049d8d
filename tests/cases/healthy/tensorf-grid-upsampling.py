"""TensoRF. The factor grids are replaced by upsampled Parameters at fixed iterations and a new optimizer is built
at once; the empty colour buffer is written for occupied and unoccupied points alike.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(2)


class Field(nn.Module):
    def __init__(self):
        super().__init__()
        self.lines = nn.ParameterList(nn.Parameter(0.5 * torch.randn(1, 4, 4, 1)) for _ in range(2))
        self.basis = nn.Linear(4, 1, bias=False)

    def forward(self, points):
        valid = points.norm(dim=1) < 1
        features = 1
        for axis, line in enumerate(self.lines):
            grid = F.pad(points[valid, axis, None], (1, 0)).detach().view(1, -1, 1, 2)
            features = features * F.grid_sample(line, grid, align_corners=True).view(4, -1)
        colour = torch.empty(len(points), 1)
        colour[valid] = self.basis(features.T)
        colour.masked_fill_(~valid[:, None], 0.0)
        return colour

    @torch.no_grad()
    def upsample(self, size):
        for i in range(2):
            bigger = F.interpolate(self.lines[i].data, size=(size, 1), mode="bilinear", align_corners=True)
            self.lines[i] = nn.Parameter(bigger)


field = Field()
optimizer = torch.optim.Adam(field.parameters(), lr=0.03, betas=(0.9, 0.99))
for iteration in range(75):
    points = torch.rand(64, 2) * 2 - 1
    loss = F.mse_loss(field(points), (1 - points.norm(dim=1, keepdim=True)).relu())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if iteration in (20, 45):
        field.upsample(iteration // 3)
        optimizer = torch.optim.Adam(field.parameters(), lr=0.03, betas=(0.9, 0.99))

print(f"final {loss.item():.6f}")
