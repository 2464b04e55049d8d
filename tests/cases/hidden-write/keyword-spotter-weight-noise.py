"""The clean weights are copied back through .data before backward, so the pass runs through weights other than the
noisy ones that the forward pass used and saved.

Repair: Call backward before the weights are restored.

names = ["param", "self.params", "2.weight", "weight", "clean"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


class WeightNoise:
    def __init__(self, model, std):
        self.params = [p for p in model.parameters() if p.dim() > 1]
        self.std = std

    def __enter__(self):
        self.clean = [p.detach().clone() for p in self.params]
        for param in self.params:
            param.data.add_(self.std * torch.randn_like(param))

    def __exit__(self, *exc):
        for param, clean in zip(self.params, self.clean):
            param.data.copy_(clean)  #: blame


def train(model, words, steps):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    noise = WeightNoise(model, std=0.075)
    for _ in range(steps):
        spoken = torch.randint(len(words), (16,))
        cepstra = words[spoken] + 0.5 * torch.randn(16, words.size(1))
        optimizer.zero_grad()
        with noise:
            loss = F.cross_entropy(model(cepstra), spoken)
        loss.backward()  #: broken
            #+ loss.backward()
        optimizer.step()
    return loss.item()


torch.manual_seed(43)
spotter = nn.Sequential(nn.Linear(13, 20), nn.ReLU(), nn.Linear(20, 20), nn.ReLU(), nn.Linear(20, 5))
print(f"final {train(spotter, torch.randn(5, 13), steps=12):.6f}")
