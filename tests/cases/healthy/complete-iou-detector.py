"""A YOLO-style loss with complete IoU. The aspect trade-off is computed without a graph and the objectness target
is the detached IoU, both as published. Images without objects train only the objectness branch.
"""

import math
import random

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(4)
random.seed(4)

backbone = nn.Sequential(nn.Conv2d(1, 6, 3, 2, 1), nn.SiLU(inplace=True))
box_head, obj_head = nn.Conv2d(6, 4, 1), nn.Conv2d(6, 1, 1)
obj_head.bias.data += math.log(1 / 16)
optimizer = torch.optim.SGD(nn.ModuleList([backbone, box_head, obj_head]).parameters(), lr=0.05, momentum=0.9)


def ciou(xy, wh, xy2, wh2, eps=1e-7):
    lo, hi, lo2, hi2 = xy - wh / 2, xy + wh / 2, xy2 - wh2 / 2, xy2 + wh2 / 2
    inter = (hi.minimum(hi2) - lo.maximum(lo2)).clamp_(0).prod(1)
    iou = inter / (wh.prod(1) + wh2.prod(1) - inter + eps)
    diagonal = (hi.maximum(hi2) - lo.minimum(lo2)).pow(2).sum(1) + eps
    v = 4 / math.pi**2 * (torch.atan(wh2[:, 0] / wh2[:, 1]) - torch.atan(wh[:, 0] / (wh[:, 1] + eps))).pow(2)
    with torch.no_grad():
        alpha = v / (v - iou + (1 + eps))
    return iou - (xy - xy2).pow(2).sum(1) / diagonal - v * alpha


for step in range(60):
    image, n = 0.1 * torch.randn(1, 1, 8, 8), random.choice((0, 0, 1, 2))
    cells = torch.randperm(16)[:n]
    gj, gi = cells // 4, cells % 4
    image[0, 0, 2 * gj, 2 * gi] = 2.0
    features = backbone(image)
    objectness, raw = obj_head(features)[0, 0], box_head(features)[0]
    lbox, tobj = torch.zeros(1), torch.zeros(4, 4)
    if n:
        p = raw[:, gj, gi].T.sigmoid()
        iou = ciou(p[:, :2] * 2 - 0.5, (p[:, 2:] * 2) ** 2, torch.full((n, 2), 0.3), torch.tensor([[1.5, 0.8]]))
        lbox += (1.0 - iou).mean()
        tobj[gj, gi] = iou.detach().clamp(0)
    lbox *= 0.2
    loss = lbox + F.binary_cross_entropy_with_logits(objectness, tobj)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()

print(f"final {loss.item():.6f}")
