"""The moving class centroids are stored with their graphs. retain_graph=True keeps the previous step's graph, whose
weights the optimizer has since changed.

Repair: Store the centroids detached and drop retain_graph=True.

error = "modified by an inplace operation"
names = ["self.centroids", "centroids", "previous", "blended"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

CLASSES, WIDTH = 3, 8


class CentroidAlignment:
    def __init__(self, decay=0.7):
        self.decay = decay
        self.centroids = {name: torch.zeros(CLASSES, WIDTH) for name in ("source", "target")}

    def track(self, domain, features, labels):
        members = F.one_hot(labels, CLASSES).float()
        current = members.t() @ features / members.sum(0).clamp(min=1).unsqueeze(1)
        blended = self.decay * self.centroids[domain] + (1 - self.decay) * current  #: blame
        self.centroids[domain] = blended  #: broken blame
        #+ self.centroids[domain] = blended.detach()
        return blended

    def __call__(self, source, labels, target, guesses):
        return F.mse_loss(self.track("source", source, labels), self.track("target", target, guesses))


torch.manual_seed(6)
encoder = nn.Sequential(nn.Linear(5, 16), nn.ReLU(), nn.Linear(16, WIDTH))
classifier = nn.Linear(WIDTH, CLASSES)
optimizer = torch.optim.SGD([*encoder.parameters(), *classifier.parameters()], lr=0.05, momentum=0.9)
align = CentroidAlignment()

for step in range(10):
    source_x, target_x = torch.randn(18, 5), 1.3 * torch.randn(18, 5) + 0.4
    labels = source_x[:, :CLASSES].argmax(1)
    source, target = encoder(source_x), encoder(target_x)
    guesses = classifier(target).argmax(1)
    loss = F.cross_entropy(classifier(source), labels) + align(source, labels, target, guesses)
    optimizer.zero_grad()
    loss.backward(retain_graph=True)  #: broken
    #+ loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
