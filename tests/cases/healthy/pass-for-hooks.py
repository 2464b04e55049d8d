"""The first pass of each step is made only for the modules' backward hooks, which measure curvature from labels
that the model sampled itself. What it leaves in .grad is no gradient of the training loss and has to be cleared
before the real pass.

notes = ["stale-grad"]
"""

"""Sort grain samples, scaling each unit's step by the curvature that a sampled-label pass measures."""

import warnings

import torch
import torch.nn as nn
import torch.nn.functional as F

warnings.simplefilter("ignore", FutureWarning)
torch.manual_seed(0)


class CurvatureMeter:
    def __init__(self, layers):
        self.listening = False
        self.levels = {layer: torch.ones(layer.out_features) for layer in layers}
        for layer in layers:
            layer.register_backward_hook(self.hear)

    def hear(self, layer, towards_input, from_output):
        if self.listening:
            self.levels[layer].lerp_(from_output[0].square().mean(dim=0), 0.1)

    def rescale(self):
        for layer, level in self.levels.items():
            layer.weight.grad /= (level + 0.1).sqrt()[:, None]


sorter = nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 3))
meter = CurvatureMeter([sorter[0], sorter[2]])
optimizer = torch.optim.SGD(sorter.parameters(), lr=0.1)
rule = torch.randn(6, 3)

for step in range(30):
    grains = torch.randn(32, 6)
    scores = sorter(grains)

    imagined = torch.multinomial(scores.detach().softmax(dim=1), 1).squeeze(1)
    meter.listening = True
    F.cross_entropy(scores, imagined, reduction="sum").backward(retain_graph=True)
    meter.listening = False

    optimizer.zero_grad()
    loss = F.cross_entropy(scores, (grains @ rule).argmax(dim=1))
    loss.backward()
    meter.rescale()
    optimizer.step()

print(f"final {loss.item():.6f}")
