"""At the switch to the second task (after step 64) the weight importances are computed with create_graph=True and
kept. The first penalised step frees that graph, and the next one fails.

Repair: Compute the importances without create_graph.

error = "Trying to backward through the graph a second time"
names = ["self.importance", "importance"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(47)


class Consolidation:
    def __init__(self, model, loss):
        self.params = list(model.parameters())
        self.anchors = [p.detach().clone() for p in self.params]
        grads = torch.autograd.grad(loss, self.params, create_graph=True)  #: broken blame
        #+ grads = torch.autograd.grad(loss, self.params)
        self.importance = [g**2 for g in grads]  #: blame

    def penalty(self):
        return sum((w * (p - a) ** 2).sum() for w, p, a in zip(self.importance, self.params, self.anchors))  #: blame


def task_loss(model, task):
    x = torch.randn(16, 4)
    return F.cross_entropy(model(x), (x[:, task] > 0).long())


model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
earlier = []
for task, steps in enumerate([64, 12]):
    for _ in range(steps):
        loss = task_loss(model, task)
        for memory in earlier:
            loss = loss + 10 * memory.penalty()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    earlier.append(Consolidation(model, task_loss(model, task)))
print(f"final {loss.item():.6f}")
