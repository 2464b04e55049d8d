"""Both of PyTorch's spectral norms update their vectors in place on every call, and clone them for the graph. The
older one leaves a weight with a graph on the module, but recomputes it before each use.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations

torch.manual_seed(39)
critic = nn.Sequential(
    nn.utils.spectral_norm(nn.Linear(3, 12)),
    nn.LeakyReLU(0.1, inplace=True),
    parametrizations.spectral_norm(nn.Linear(12, 12)),
    nn.LeakyReLU(0.1, inplace=True),
    parametrizations.weight_norm(nn.Linear(12, 1)),
)
optimizer = torch.optim.Adam(critic.parameters(), lr=1e-2)
for step in range(12):
    real, fake = torch.randn(16, 3) + 1, torch.randn(16, 3)
    loss = F.relu(1 - critic(real)).mean() + F.relu(1 + critic(fake)).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
