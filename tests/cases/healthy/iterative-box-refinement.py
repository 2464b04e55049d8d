"""Deformable DETR's iterative box refinement. Matching runs on detached costs in NumPy, each layer's reference
boxes are detached as in the paper, and every layer is trained by its own auxiliary loss.
"""

import itertools

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(3)

queries, project = nn.Embedding(4, 12), nn.Linear(4, 12)
layers = nn.ModuleList(nn.Sequential(nn.Linear(14, 12), nn.ReLU()) for _ in range(3))
heads = nn.ModuleList(nn.Linear(12, 3) for _ in range(3))
anchors = nn.Parameter(torch.randn(4, 2))
optimizer = torch.optim.AdamW([anchors, *nn.ModuleList([queries, project, layers, heads]).parameters()], lr=1e-2)
ASSIGNMENTS = np.array(list(itertools.permutations(range(4), 2)))


def set_loss(logits, boxes, truth):
    cost = (torch.cdist(boxes, truth, p=1) - logits.sigmoid()[:, None]).detach().cpu().numpy()
    matched = torch.as_tensor(ASSIGNMENTS[cost[ASSIGNMENTS, [0, 1]].sum(1).argmin()])
    present = torch.zeros_like(logits).index_fill_(0, matched, 1)
    return F.binary_cross_entropy_with_logits(logits, present) + 5 * F.l1_loss(boxes[matched], truth)


for step in range(35):
    truth = torch.rand(2, 2)
    hidden, reference, outputs = queries.weight + project(truth.flatten()), anchors.sigmoid(), []
    for layer, head in zip(layers, heads):
        hidden = hidden + layer(torch.cat([hidden, reference], 1))
        tmp = head(hidden)
        tmp[..., :2] += torch.logit(reference, eps=1e-5)
        boxes = tmp[..., :2].sigmoid()
        outputs.append({"logits": tmp[..., 2], "boxes": boxes})
        reference = boxes.detach()
    loss = sum(set_loss(out["logits"], out["boxes"], truth) for out in outputs)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
