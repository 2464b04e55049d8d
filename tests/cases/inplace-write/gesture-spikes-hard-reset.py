"""The membrane voltage is reset by masked assignment after the surrogate spike function has saved it for backward.

Repair: Reset out of place.

error = "modified by an inplace operation"
names = ["voltage"]
deep_notes = ["wrong-backward"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

from surrogate import fire


class LeakyLayer(nn.Module):
    def __init__(self, inputs, neurons, leak=0.8):
        super().__init__()
        self.synapses = nn.Linear(inputs, neurons)
        self.leak = leak

    def forward(self, events):
        voltage = torch.zeros(events.size(1), self.synapses.out_features)
        train = []
        for frame in events:
            voltage = self.leak * voltage + self.synapses(frame)
            spikes = fire(voltage)
            voltage[spikes.bool()] = 0.0  #: broken blame
            #+ voltage = voltage.masked_fill(spikes.bool(), 0.0)
            train.append(spikes)
        return torch.stack(train)


def main():
    torch.manual_seed(21)
    layer, readout = LeakyLayer(10, 16), nn.Linear(16, 3)
    optimizer = torch.optim.Adam([*layer.parameters(), *readout.parameters()], lr=1e-2)
    patterns = torch.rand(3, 10)
    for _ in range(6):
        gesture = torch.randint(3, (12,))
        events = torch.bernoulli(patterns[gesture].expand(8, -1, -1))
        loss = F.cross_entropy(readout(layer(events).mean(0)), gesture)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"final {loss.item():.6f}")


main()


#== surrogate.py
import torch

THRESHOLD = 0.5


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, potential):
        ctx.save_for_backward(potential)
        return (potential > THRESHOLD).float()

    @staticmethod
    def backward(ctx, grad):
        (potential,) = ctx.saved_tensors
        return grad / (1 + 5 * (potential - THRESHOLD).abs()) ** 2


fire = Spike.apply
