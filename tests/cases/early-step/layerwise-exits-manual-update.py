"""Each exit's loss is back-propagated and applied by a hand-written update in turn, although the deeper exits were
computed from the same, now updated, weights.

Repair: Back-propagate the summed losses and update once.

error = "modified by an inplace operation"
names = ["weights", "weight"]
"""

import torch
import torch.nn.functional as F

torch.manual_seed(42)
weights = [(torch.randn(6, 6) * 0.4).requires_grad_() for _ in range(3)]


def exit_losses(x, y):
    losses = []
    for weight in weights:
        x = torch.tanh(x @ weight)
        losses.append(F.cross_entropy(x[:, :2], y))
    return losses


def descend(rate=0.1):
    with torch.no_grad():
        for weight in weights:
            if weight.grad is not None:
                weight -= rate * weight.grad  #: blame
                weight.grad = None


for x in torch.randn(6, 12, 6):
    losses = exit_losses(x, (x[:, 0] > 0).long())
    for loss in reversed(losses):  #: broken
        loss.backward(retain_graph=True)  #: broken
        descend()  #: broken blame
    #+ sum(losses).backward()
    #+ descend()
print(f"final {losses[-1].item():.6f}")
