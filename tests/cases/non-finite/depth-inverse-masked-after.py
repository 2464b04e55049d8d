"""Missing depths are zero; their infinite disparity is masked out of the loss only after squaring, so backward
makes NaN.

Repair: Clamp the depth before inverting.

names = ["disparity", "depth", "error"]
"""

import torch
from torch import nn

torch.manual_seed(18)


def disparity_loss(predicted, depth):
    disparity = 1.0 / depth  #: broken blame
    #+ disparity = 1.0 / depth.clamp_min(0.1)
    error = (predicted - disparity) ** 2  #: blame
    return error[depth > 0].mean()


model = nn.Conv2d(1, 1, 3, padding=1)
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for step, image in enumerate(torch.rand(20, 2, 1, 5, 5)):
    depth = 1 + image
    if step >= 12:
        depth[..., 0, 0] = 0
    loss = disparity_loss(model(image), depth)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
