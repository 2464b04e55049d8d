"""The style targets are Gram matrices computed once through a feature network that records a graph. Every closure
call reaches that graph, which the first one freed.

Repair: Detach the Gram target when it is stored.

error = "Trying to backward through the graph a second time"
names = ["self.target", "target", "style_terms"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


def gram(maps):
    flat = maps.flatten(2)
    return flat @ flat.transpose(1, 2) / flat[0].numel()


class StyleTerm:
    def __init__(self, maps):
        self.target = gram(maps)  #: broken blame
        #+ self.target = gram(maps).detach()

    def __call__(self, maps):
        return F.mse_loss(gram(maps), self.target)  #: blame


class Features(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList([nn.Conv2d(3, 6, 3, padding=1), nn.Conv2d(6, 8, 3, stride=2, padding=1)])

    def forward(self, x):
        taps = []
        for stage in self.stages:
            x = F.relu(stage(x))
            taps.append(x)
        return taps


def stylise(photo, painting, rounds=3):
    features = Features().eval()
    content = features(photo)[-1].detach()
    style_terms = [StyleTerm(maps) for maps in features(painting)]  #: blame
    image = photo.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([image], max_iter=5)

    def closure():
        optimizer.zero_grad()
        taps = features(image)
        loss = F.mse_loss(taps[-1], content) + 1e3 * sum(term(maps) for term, maps in zip(style_terms, taps))
        loss.backward()
        return loss

    for _ in range(rounds):
        loss = optimizer.step(closure)
    return loss.item()


torch.manual_seed(2)
print(f"final {stylise(torch.rand(1, 3, 12, 12), torch.rand(1, 3, 12, 12) ** 3):.6f}")
