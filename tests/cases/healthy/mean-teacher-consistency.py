"""The teacher is in no optimizer, its output is detached, and its weights are averaged through .data after the
backward pass. The teacher's forward graph is never backpropagated, so the write changes nothing that is read.
"""

import copy

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


def update_teacher(teacher, student, decay=0.9):
    for slow, fast in zip(teacher.parameters(), student.parameters()):
        slow.data.mul_(decay).add_(fast.data, alpha=1 - decay)


def jitter(x):
    return x + 0.1 * torch.randn_like(x)


student = nn.Sequential(nn.Linear(8, 24), nn.ReLU(inplace=True), nn.Linear(24, 3))
teacher = copy.deepcopy(student)
optimizer = torch.optim.SGD(student.parameters(), lr=0.1, momentum=0.9)
rule = torch.randn(8, 3)

for step in range(20):
    labelled, unlabelled = torch.randn(8, 8), torch.randn(32, 8)
    supervised = F.cross_entropy(student(labelled), (labelled @ rule).argmax(dim=1))
    guess = teacher(jitter(unlabelled)).softmax(dim=1)
    consistency = F.mse_loss(student(jitter(unlabelled)).softmax(dim=1), guess.detach())
    loss = supervised + min(1.0, step / 10) * consistency
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    update_teacher(teacher, student)

print(f"final {loss.item():.6f}")
