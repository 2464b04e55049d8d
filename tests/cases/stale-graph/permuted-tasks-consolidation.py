"""The Fisher estimate is taken with create_graph=True and stored with that graph. Every penalty of the next task
reaches back into it, after the weights it saved have been updated or its buffers freed.

Repair: Take the Fisher gradients without create_graph.

error = "Trying to backward through the graph a second time"
names = ["self.importance", "importance", "grads", "grad", "weight"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

from ewc_broken import Consolidator  #: broken
#+ from ewc_fixed import Consolidator

torch.manual_seed(4)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
memory = Consolidator(model, strength=5.0)
inputs = torch.randn(48, 8)
labels = inputs[:, :3].argmax(dim=1)

for task in range(3):
    shuffled = inputs[:, torch.randperm(8)]
    for epoch in range(2):
        for x, y in zip(shuffled.split(16), labels.split(16)):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x), y) + memory.penalty()
            loss.backward()
            optimizer.step()
    memory.register(shuffled[:6], labels[:6])

print(f"final {loss.item():.6f}")


#== ewc_broken.py -> ewc_fixed.py
import torch
import torch.nn.functional as F


class Consolidator:
    def __init__(self, model, strength):
        self.model = model
        self.strength = strength
        self.params = list(model.parameters())
        self.importance = [torch.zeros_like(p) for p in self.params]
        self.anchors = [p.detach().clone() for p in self.params]

    def register(self, inputs, labels):
        for x, y in zip(inputs, labels):
            likelihood = F.log_softmax(self.model(x), dim=-1)[y]
            grads = torch.autograd.grad(likelihood, self.params, create_graph=True)  #: broken blame
            #+ grads = torch.autograd.grad(likelihood, self.params)
            for i, grad in enumerate(grads):
                self.importance[i] = self.importance[i] + grad**2 / len(inputs)  #: blame
        self.anchors = [p.detach().clone() for p in self.params]

    def penalty(self):
        total = 0.0
        for weight, param, anchor in zip(self.importance, self.params, self.anchors):
            total = total + (weight * (param - anchor) ** 2).sum()  #: blame
        return self.strength / 2 * total
