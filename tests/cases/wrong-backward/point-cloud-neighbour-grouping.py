"""The custom gather's backward uses `grad[index] += ...`, which keeps only one contribution per repeated index.
Points belong to several neighbourhoods, so most of their gradient is lost.

Repair: Accumulate with index_add_.

names = ["GroupPoints", "grad_features"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class GroupPoints(torch.autograd.Function):
    @staticmethod
    def forward(ctx, features, neighbours):
        ctx.save_for_backward(neighbours)
        ctx.shape = features.shape
        return features[neighbours]

    @staticmethod
    def backward(ctx, grad_groups):  #: blame
        (neighbours,) = ctx.saved_tensors
        grad_features = grad_groups.new_zeros(ctx.shape)
        grad_features[neighbours.flatten()] += grad_groups.flatten(0, 1)  #: broken blame
        #+ grad_features.index_add_(0, neighbours.flatten(), grad_groups.flatten(0, 1))
        return grad_features, None


class PointSegmenter(nn.Module):
    def __init__(self, k=4):
        super().__init__()
        self.k = k
        self.lift = nn.Sequential(nn.Linear(3, 16), nn.ReLU(inplace=True))
        self.classify = nn.Linear(16, 2)

    def forward(self, points):
        with torch.no_grad():
            neighbours = torch.cdist(points, points).topk(self.k, largest=False).indices
        groups = GroupPoints.apply(self.lift(points), neighbours)
        return self.classify(groups.mean(dim=1))


model = PointSegmenter()
optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9)

for step in range(20):
    points = torch.randn(40, 3)
    parts = (points[:, 0] + points[:, 2] > 0).long()
    loss = F.cross_entropy(model(points), parts)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
