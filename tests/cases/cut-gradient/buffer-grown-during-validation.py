"""Validation runs under `inference_mode`, and a layer then stores a longer table. Another such block is harmless.

Repair: Validate under `no_grad`.

error = "Inference tensors cannot be saved for backward"
names = ["scales"]
remedy = "Rewrite"
advises = ['`self\.scales\[:length\]\.clone\(\)`']
"""

import torch
from torch import nn

torch.manual_seed(0)


class Decay(nn.Module):
    def __init__(self):
        super().__init__()
        self.lift = nn.Linear(1, 1)
        self.register_buffer("scales", 0.9 ** torch.arange(4.0))

    def grow(self, length):
        self.register_buffer("scales", 0.9 ** torch.arange(float(length)))  #: shows
        #| self.scales = 0.9 ** torch.arange(float(length))

    def forward(self, x):
        length = x.shape[1]
        if length > len(self.scales):
            self.grow(length)
        return (self.lift(x[..., None])[..., 0] * self.scales[:length]).sum(1)


def validate(net, x):
    with torch.inference_mode():  #: broken blame
    #+ with torch.no_grad():
        return net(x).mean().item()


model = Decay()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step, x in enumerate(torch.randn(5, 8, 4)):
    loss = (model(x) - x[:, 0]).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step == 2:
        print(f"{validate(model, torch.ones(1, 9)):.4f}")
    with torch.inference_mode():
        size = sum(weight.norm().item() for weight in model.parameters())
print(f"final {loss.item():.6f}")
