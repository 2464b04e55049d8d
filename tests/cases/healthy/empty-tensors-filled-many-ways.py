"""Every uninitialised tensor is written in full before it is read: through .data, nn.init, out=, strided slices,
NumPy, a loop over columns or a random fill.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(21)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.FloatTensor(6, 6))
        self.bias = nn.Parameter(torch.Tensor(6))
        self.gain = nn.Parameter(torch.empty(6))
        self.weight.data.uniform_(-0.4, 0.4)
        nn.init.zeros_(self.bias)
        self.gain.data = torch.ones(6)
        angles = torch.arange(4.0)[:, None] * torch.tensor([1.0, 0.3, 0.1])
        self.places = torch.empty(4, 6)
        self.places[:, 0::2], self.places[:, 1::2] = angles.sin(), angles.cos()

    def forward(self, x):
        keep = x.new(x.shape[0], 6).bernoulli_(0.9)
        outputs, state = x.new_empty(x.shape), torch.empty_like(x[:, 0]).zero_()
        for t in range(4):
            state = torch.tanh((state * keep + x[:, t] + self.places[t]) @ self.weight + self.bias)
            outputs[:, t] = state
        return outputs * self.gain


layer = Layer()
optimizer = torch.optim.Adam(layer.parameters(), lr=1e-2)
rng = np.random.default_rng(0)
for step in range(8):
    x, y = torch.empty(5, 4, 6), torch.empty(5, 4, 6)
    x.numpy()[...] = rng.normal(size=(5, 4, 6))
    torch.tanh(x, out=y)
    loss = F.mse_loss(layer(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
