"""Private training: gradients for each sample, clipped and noised, over several physical batches.

pins = ["opacus==1.6.0", "opt-einsum==3.4.0", "scipy==1.16.3"]
"""

import torch
from opacus import PrivacyEngine
from opacus.utils.batch_memory_manager import BatchMemoryManager
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
features = torch.randn(128, 8)
labels = features[:, :3].argmax(1)
batches = DataLoader(TensorDataset(features, labels), batch_size=16)
net = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3))
net, optimizer, batches = PrivacyEngine().make_private(
    module=net,
    optimizer=torch.optim.SGD(net.parameters(), 0.1),
    data_loader=batches,
    noise_multiplier=1.0,
    max_grad_norm=1.0,
)
for _ in range(2):
    with BatchMemoryManager(data_loader=batches, max_physical_batch_size=6, optimizer=optimizer) as parts:
        for x, y in parts:
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(x), y).backward()
            optimizer.step()
