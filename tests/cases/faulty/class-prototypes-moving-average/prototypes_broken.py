import torch


class PrototypeLoss:
    def __init__(self, momentum):
        self.momentum = momentum
        self.prototypes = {}

    def __call__(self, features, labels):
        total = 0
        for label in labels.unique().tolist():
            members = features[labels == label]
            mean = members.mean(0)
            old = self.prototypes.get(label, torch.zeros_like(mean))
            self.prototypes[label] = self.momentum * old + (1 - self.momentum) * mean
            total = total + (members - self.prototypes[label]).square().mean()
        return total
