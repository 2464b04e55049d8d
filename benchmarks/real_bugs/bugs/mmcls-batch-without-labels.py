"""A task with no labelled sample in the batch gets a fresh constant zero as its loss. When no task has a label, the
whole loss is a constant.

Advice: In multi_task_head.py line 26, make the zero from the features, as in `inputs[0].sum() * 0`. From outside, skip
batches without labels. Setting requires_grad on the loss only hides the cause.

report = "https://github.com/open-mmlab/mmpretrain/pull/1426"
pins = ["mmcls==1.0.0rc5", "mmengine==0.10.7", "addict==2.4.0", "termcolor==2.5.0"]
kinds = ["cut-gradient"]
error = "does not require grad and does not have a grad_fn"
fault = ["multi_task_head.py:26"]
"""

import torch
from torch import nn

from harness import stand_in

stand_in("mmcv", "cv2", "yapf", "matplotlib", "torchvision", "mmcls.apis")
import mmcv

mmcv.__version__ = "2.0.0rc4"  # mmcls checks this on import.
from mmcls.models.heads import LinearClsHead, MultiTaskHead
from mmcls.models.losses import CrossEntropyLoss
from mmcls.structures import ClsDataSample, MultiTaskDataSample


def annotate(row, labelled):
    sample = MultiTaskDataSample()
    for column, task in enumerate(["colour", "shape"]):
        if labelled[column]:
            sample.set_field(ClsDataSample().set_gt_label(int(row[column] > 0)), task)
    return sample


torch.manual_seed(0)
backbone = nn.Sequential(nn.Linear(6, 8), nn.ReLU())
head = MultiTaskHead({task: LinearClsHead(2, 8, loss=CrossEntropyLoss()) for task in ["colour", "shape"]})
optimizer = torch.optim.Adam([*backbone.parameters(), *head.parameters()], lr=0.01)
for _ in range(40):
    rows = torch.randn(4, 6)
    samples = [annotate(row, torch.rand(2) < 0.25) for row in rows]
    losses = head.loss((backbone(rows),), samples)  #: blame
    loss = losses["colour_loss"] + losses["shape_loss"]
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
