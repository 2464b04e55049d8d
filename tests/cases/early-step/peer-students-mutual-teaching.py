"""Each student's loss involves both students' outputs, and the first student is stepped before the second loss,
already computed, is back-propagated through it.

Repair: Back-propagate each loss into its own student first, then step both.

error = "modified by an inplace operation"
names = ["students", "optimizers", "optimizer", "2.weight", "student"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


def make_student(width):
    return nn.Sequential(nn.Linear(7, width), nn.ReLU(), nn.Linear(width, 4))


def peer_losses(outputs, labels):
    consensus = torch.stack(outputs).mean(0).log_softmax(1)
    losses = []
    for logits in outputs:
        agreement = F.kl_div(logits.log_softmax(1), consensus, log_target=True, reduction="batchmean")
        losses.append(F.cross_entropy(logits, labels) + agreement)
    return losses


def train(students, batches):
    optimizers = [torch.optim.SGD(s.parameters(), lr=0.1, momentum=0.9) for s in students]
    for x, labels in batches:
        losses = peer_losses([student(x) for student in students], labels)
        for student, optimizer, loss in zip(students, optimizers, losses):
            optimizer.zero_grad()
            loss.backward(retain_graph=True)  #: broken
            #+ loss.backward(retain_graph=loss is not losses[-1], inputs=list(student.parameters()))
        #+ for optimizer in optimizers:
            optimizer.step()  #: blame
    return sum(loss.item() for loss in losses)


torch.manual_seed(14)
data = [(x, x[:, :4].argmax(1)) for x in torch.randn(8, 16, 7)]
print(f"final {train([make_student(10), make_student(20)], data):.6f}")
