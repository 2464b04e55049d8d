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
            grads = torch.autograd.grad(likelihood, self.params)
            for i, grad in enumerate(grads):
                self.importance[i] = self.importance[i] + grad**2 / len(inputs)
        self.anchors = [p.detach().clone() for p in self.params]

    def penalty(self):
        total = 0.0
        for weight, param, anchor in zip(self.importance, self.params, self.anchors):
            total = total + (weight * (param - anchor) ** 2).sum()
        return self.strength / 2 * total
