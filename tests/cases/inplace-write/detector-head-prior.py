"""The objectness prior is added in place to a view of the bias Parameter while gradients are being recorded.

Repair: Do the initialisation under torch.no_grad().

error = "a view of a leaf Variable that requires grad is being used in an in-place operation"
names = ["per_anchor", "self.predict.bias", "bias"]
"""

import math

import torch
import torch.nn as nn
import torch.nn.functional as F

ANCHORS, FIELDS = 2, 5


class Detector(nn.Module):
    def __init__(self, prior=0.05):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 6, 3, padding=1), nn.SiLU(inplace=True))
        self.predict = nn.Conv2d(6, ANCHORS * FIELDS, 1)
        nn.init.normal_(self.predict.weight, std=0.01)
        self.set_prior(prior)

    #+ @torch.no_grad()
    def set_prior(self, prior):
        per_anchor = self.predict.bias.view(ANCHORS, FIELDS)
        per_anchor[:, 4] += math.log(prior / (1 - prior))  #: blame

    def forward(self, images):
        return self.predict(self.body(images)).unflatten(1, (ANCHORS, FIELDS))


torch.manual_seed(33)
model = Detector()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(5):
    out = model(torch.randn(2, 3, 4, 4))
    boxes = torch.rand(2, ANCHORS, 4, 4, 4)
    present = (torch.rand(2, ANCHORS, 4, 4) < 0.1).float()
    loss = F.l1_loss(out[:, :, :4], boxes) + F.binary_cross_entropy_with_logits(out[:, :, 4], present)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
