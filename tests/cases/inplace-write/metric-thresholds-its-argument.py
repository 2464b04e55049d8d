"""An accuracy helper rounds a detached alias of the probabilities in place. detach() shares memory, so the tensor
that the sigmoid and the loss saved is overwritten before backward.

Repair: Round out of place.

error = "modified by an inplace operation"
names = ["probabilities", "predicted"]
"""

import torch
import torch.nn.functional as F
from metrics_broken import Accuracy  #: broken
#+ from metrics_fixed import Accuracy
from torch import nn

torch.manual_seed(16)
tagger = nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 4))
optimizer = torch.optim.Adam(tagger.parameters(), lr=1e-2)
accuracy = Accuracy()

for step, x in enumerate(torch.randn(10, 16, 6), start=1):
    tags = (x[:, :4] > 0).float()
    probabilities = tagger(x).sigmoid()
    loss = F.binary_cross_entropy(probabilities, tags)
    if step % 4 == 0:
        accuracy.update(probabilities, tags)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")


#== metrics_broken.py -> metrics_fixed.py



class Accuracy:
    def __init__(self):
        self.right = self.seen = 0

    def update(self, probabilities, tags):
        predicted = probabilities.detach()
        predicted.round_()  #: broken blame
        #+ predicted = predicted.round()
        self.right += int((predicted == tags).sum())
        self.seen += tags.numel()
