"""The library's backward hooks turn each layer's output into a view that may not be written, and a residual block adds
its shortcut in place.

Advice: In Block.forward, replace `out += x` with `out = out + x`.

report = "https://github.com/meta-pytorch/opacus/issues/828"
pins = ["opacus==1.5.4", "opt-einsum==3.4.0", "scipy==1.16.3"]
kinds = ["inplace-write"]
error = "is a view and is being modified inplace"
"""

import torch
from opacus import PrivacyEngine
from opacus.validators import ModuleValidator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, padding=1)
        self.norm = nn.BatchNorm2d(width)

    def forward(self, x):
        out = self.norm(self.conv(x))
        out += x  #: blame
        return out.relu()


torch.manual_seed(0)
model = ModuleValidator.fix(nn.Sequential(nn.Conv2d(1, 4, 3), Block(4), nn.Flatten(), nn.Linear(144, 2)))
model, optimizer, batches = PrivacyEngine().make_private(
    module=model,
    optimizer=torch.optim.SGD(model.parameters(), lr=0.05),
    data_loader=DataLoader(TensorDataset(torch.randn(128, 1, 8, 8), torch.randint(2, (128,))), batch_size=16),
    noise_multiplier=1.0,
    max_grad_norm=1.0,
)
for images, labels in batches:
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
