"""A resize helper rescales the two flow components with *= although they are views returned by chunk(), which
autograd forbids.

Repair: Scale the components out of place.

error = "is a view and is being modified inplace"
names = ["dx", "dy"]
"""

import torch
import torch.nn as nn

from flow_ops_broken import endpoint_error, resize_flow  #: broken
#+ from flow_ops_fixed import endpoint_error, resize_flow


class TinyFlow(nn.Module):
    def __init__(self):
        super().__init__()
        self.coarse = nn.Sequential(nn.Conv2d(2, 6, 3, 2, 1), nn.LeakyReLU(0.1, True), nn.Conv2d(6, 2, 3, 1, 1))
        self.refine = nn.Conv2d(4, 2, 3, padding=1)

    def forward(self, pair):
        flow = resize_flow(self.coarse(pair), pair.shape[-2:])
        return flow + self.refine(torch.cat([pair, flow], dim=1))


torch.manual_seed(32)
model = TinyFlow()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for step in range(6):
    frame = torch.rand(3, 1, 8, 8)
    pair = torch.cat([frame, frame.roll(1, dims=3)], dim=1)
    truth = torch.zeros(3, 2, 8, 8)
    truth[:, 0] += 1
    loss = endpoint_error(model(pair), truth)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")


#== flow_ops_broken.py -> flow_ops_fixed.py
import torch
import torch.nn.functional as F


def resize_flow(flow, size):
    height, width = flow.shape[-2:]
    resized = F.interpolate(flow, size=size, mode="bilinear", align_corners=False)
    dx, dy = resized.chunk(2, dim=1)
    dx *= size[1] / width  #: broken blame
    dy *= size[0] / height  #: broken
    #+ dx = dx * (size[1] / width)
    #+ dy = dy * (size[0] / height)
    return torch.cat([dx, dy], dim=1)


def endpoint_error(flow, truth):
    return ((flow - truth).square().sum(1) + 1e-6).sqrt().mean()
