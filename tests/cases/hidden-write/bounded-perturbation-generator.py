"""The generator's tanh output is shrunk to the allowed magnitude through .data. Autograd neither records the
scaling nor notices that the output tanh saved has changed, so the generator's gradient has the wrong size and
direction.

Repair: Scale with an ordinary out-of-place multiplication.

names = ["delta"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
BUDGET = 0.2


def fit_to_budget(delta):
    peak = delta.detach().abs().amax(dim=1, keepdim=True)  #: broken
    #+ peak = delta.abs().amax(dim=1, keepdim=True)
    factor = (BUDGET / peak).clamp(max=1.0)
    delta.data *= factor  #: broken blame
    #+ delta = delta * factor
    return delta


def init_weights(module):
    if isinstance(module, nn.Linear):
        module.weight.data.normal_(0.0, 0.3)
        module.bias.data.zero_()


classifier = nn.Sequential(nn.Linear(12, 24), nn.ReLU(inplace=True), nn.Linear(24, 4))
classifier.eval().requires_grad_(False)
generator = nn.Sequential(nn.Linear(12, 24), nn.ReLU(inplace=True), nn.Linear(24, 12), nn.Tanh())
generator.apply(init_weights)
optimizer = torch.optim.Adam(generator.parameters(), lr=1e-2)

for step in range(20):
    images = torch.randn(32, 12)
    least_likely = classifier(images).argmin(dim=1)
    delta = fit_to_budget(generator(images))
    loss = F.cross_entropy(classifier(images + delta), least_likely)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
