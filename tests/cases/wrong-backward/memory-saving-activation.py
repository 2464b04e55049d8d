"""The hand-written derivative of x*sigmoid(x) has a sign slip, 1 + x*(gate - 1) in place of 1 + x*(1 - gate). It is
right at zero and wrong elsewhere, and the loss still goes down.

Repair: Use gate * (1 + x * (1 - gate)).

names = ["LeanSwish"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class LeanSwish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return torch.sigmoid(x).mul_(x)

    @staticmethod
    def backward(ctx, grad_output):  #: blame
        (x,) = ctx.saved_tensors
        gate = torch.sigmoid(x)
        return grad_output * gate * (1 + x * (gate - 1))  #: broken blame
        #+ return grad_output * gate * (1 + x * (1 - gate))


class SmallConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(1, 6, 3)
        self.norm = nn.BatchNorm2d(6)
        self.conv = nn.Conv2d(6, 8, 3)
        self.head = nn.Linear(8, 2)

    def forward(self, x):
        x = LeanSwish.apply(self.norm(self.stem(x)))
        x = LeanSwish.apply(self.conv(x))
        return self.head(x.mean(dim=(2, 3)))


labels = torch.randint(0, 2, (96,))
images = torch.randn(96, 1, 7, 7) + 0.6 * labels.view(-1, 1, 1, 1)
model = SmallConvNet()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for epoch in range(4):
    for x, y in zip(images.split(24), labels.split(24)):
        loss = F.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

print(f"final {loss.item():.6f}")
