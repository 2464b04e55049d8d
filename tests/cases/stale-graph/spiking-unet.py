"""Each IFNode keeps its membrane potential v, with its graph, from the previous batch, because the network is never
reset.

Repair: Call functional.reset_net(net) after every batch; detaching v stops the error but leaks one batch into the
next.

error = "Trying to backward through the graph a second time"
names = ["v", "self.v", "net.enter.2.v", "net.bottom.1.2.v", "net.merge.2.v"]
requires = ["spikingjelly"]
deep_notes = ["wrong-backward"]
"""

import torch
import torch.nn.functional as F
from spikingjelly.activation_based import functional, layer, neuron, surrogate
from torch import nn

torch.manual_seed(0)


def stage(inputs, outputs):
    return nn.Sequential(
        layer.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        layer.BatchNorm2d(outputs),
        neuron.IFNode(surrogate_function=surrogate.ATan()),  #: blame
    )


class SpikingUNet(nn.Module):
    def __init__(self, width, ticks):
        super().__init__()
        self.ticks = ticks
        self.enter = stage(1, width)
        self.bottom = nn.Sequential(layer.MaxPool2d(2), stage(width, 2 * width))
        self.grow = layer.ConvTranspose2d(2 * width, width, 2, stride=2)
        self.merge = stage(2 * width, width)
        self.classify = layer.Conv2d(width, 2, 1)
        functional.set_step_mode(self, "m")

    def forward(self, images):
        fine = self.enter(images.expand(self.ticks, *images.shape))
        coarse = self.grow(self.bottom(fine))
        spikes = self.merge(torch.cat([fine, coarse], dim=2))
        return self.classify(spikes).mean(0)


net = SpikingUNet(width=4, ticks=3)
optimizer = torch.optim.Adam(net.parameters(), lr=1e-2)

for step in range(6):
    images = torch.rand(2, 1, 8, 8)
    masks = (images[:, 0] > 0.5).long()
    logits = net(images)  #: blame
    loss = F.cross_entropy(logits, masks)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    #+ functional.reset_net(net)
    accuracy = (logits.detach().argmax(1) == masks).float().mean()

print(f"final {loss.item():.6f}")
