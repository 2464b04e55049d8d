"""Each Neuron keeps its potential, with its graph, from the previous batch, because reset() is never called between
batches.

Repair: Reset every Neuron after each batch; detaching the potential stops the error but leaks one batch into the
next.

error = "Trying to backward through the graph a second time"
names = ["self.potential", "potential"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Neuron(nn.Module):
    def __init__(self):
        super().__init__()
        self.reset()

    def reset(self):
        self.potential = 0.0

    def forward(self, current):
        charged = self.potential + current  #: blame
        soft = torch.sigmoid(4 * (charged - 1))
        spike = soft + ((charged >= 1).float() - soft).detach()
        self.potential = charged * (1 - spike)  #: blame
        return spike


def stage(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), Neuron())


class SpikingUNet(nn.Module):
    def __init__(self, width, ticks):
        super().__init__()
        self.ticks = ticks
        self.enter = stage(1, width)
        self.bottom = nn.Sequential(nn.MaxPool2d(2), stage(width, 2 * width))
        self.grow = nn.ConvTranspose2d(2 * width, width, 2, stride=2)
        self.merge = stage(2 * width, width)
        self.classify = nn.Conv2d(width, 2, 1)

    def forward(self, images):
        votes = []
        for _ in range(self.ticks):
            fine = self.enter(images)
            coarse = self.grow(self.bottom(fine))
            votes.append(self.classify(self.merge(torch.cat([fine, coarse], dim=1))))
        return torch.stack(votes).mean(0)


net = SpikingUNet(width=4, ticks=3)
optimizer = torch.optim.Adam(net.parameters(), lr=1e-2)

for step in range(6):
    images = torch.rand(2, 1, 8, 8)
    masks = (images[:, 0] > 0.5).long()
    logits = net(images)
    loss = F.cross_entropy(logits, masks)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    #+ for module in net.modules():
        #+ if isinstance(module, Neuron):
            #+ module.reset()
    accuracy = (logits.detach().argmax(1) == masks).float().mean()

print(f"final {loss.item():.6f}")
