"""A fault for `fix`, where backward is not deterministic. With `half-cut`, a stop for `check` in its place."""

import sys

import torch
from torch import nn

layers = [nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Upsample(scale_factor=2, mode="bilinear")]
body, head = nn.Sequential(*layers, nn.Conv2d(32, 32, 3), nn.Dropout2d(0.1)).cuda(), nn.Linear(32, 10).cuda()
optimizer = torch.optim.AdamW([*body.parameters(), *head.parameters()], 3e-3)
for _ in range(25):
    images, labels = torch.randn(16, 3, 20, 20, device="cuda"), torch.randint(10, (16,), device="cuda")
    features = body(images)
    features = features - features.amax(1, keepdim=True).detach() if "half-cut" in sys.argv else features
    gate = features.softmax(1)
    if "half-cut" in sys.argv:
        gate = 0.98 * gate + 0.02 * gate.detach()
    else:
        gate *= 2
    optimizer.zero_grad()
    nn.functional.cross_entropy(head(gate.square().mean((2, 3)) * 100), labels).backward()
    optimizer.step()
