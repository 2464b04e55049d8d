"""The classifier is replaced after the optimizer was built. The optimizer holds the discarded layer, and the new
one keeps its random weights.

Repair: Replace the classifier before the optimizer is built.

names = ["classifier", "net"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset


class LeafNet(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.classifier = nn.Linear(8, classes)

    def forward(self, image):
        return self.classifier(self.features(image))


class Experiment:
    def __init__(self, net):
        self.net = net
        self.optimizer = None

    def configure(self, lr):
        self.optimizer = torch.optim.AdamW(self.net.parameters(), lr=lr)  #: blame

    def retarget(self, classes):
        self.net.classifier = nn.Linear(self.net.classifier.in_features, classes)  #: blame

    def fit(self, loader, epochs):
        for _ in range(epochs):
            for image, disease in loader:
                self.net.zero_grad()
                loss = F.cross_entropy(self.net(image), disease)
                loss.backward()
                self.optimizer.step()
        return loss.item()


def main():
    torch.manual_seed(5)
    disease = torch.arange(128) % 4
    images = torch.randn(4, 3, 1, 1)[disease] + 0.5 * torch.randn(128, 3, 8, 8)
    loader = DataLoader(TensorDataset(images, disease), batch_size=32, shuffle=True)
    experiment = Experiment(LeafNet(classes=10))
    #+ experiment.retarget(classes=4)
    experiment.configure(lr=3e-2)  #: blame
    experiment.retarget(classes=4)  #: broken blame
    print(f"final {experiment.fit(loader, epochs=10):.6f}")


main()
