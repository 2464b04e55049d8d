"""BinaryConnect. Weights are binarised in place before the forward pass and restored only after backward, so the
gradient taken at the binary weights updates the real ones, as the method intends.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(4)


class BinaryConnect:
    def __init__(self, model):
        self.targets = [m.weight for m in model.modules() if isinstance(m, nn.Linear)]
        self.saved = [torch.empty_like(w) for w in self.targets]

    def binarize(self):
        for saved, w in zip(self.saved, self.targets):
            saved.copy_(w.data)
            w.data.copy_(w.data.sign())

    def restore(self):
        for saved, w in zip(self.saved, self.targets):
            w.data.copy_(saved)

    def clip(self):
        for w in self.targets:
            w.data.clamp_(-1, 1)


model = nn.Sequential(
    nn.Linear(8, 24, bias=False), nn.BatchNorm1d(24), nn.Hardtanh(inplace=True),
    nn.Linear(24, 3, bias=False), nn.BatchNorm1d(3),
)
binary, optimizer = BinaryConnect(model), torch.optim.Adam(model.parameters(), lr=1e-2)
for step in range(70):
    x = torch.randn(32, 8)
    binary.binarize()
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x), x[:, :3].argmax(1))
    loss.backward()
    binary.restore()
    optimizer.step()
    binary.clip()

print(f"final {loss.item():.6f}")
