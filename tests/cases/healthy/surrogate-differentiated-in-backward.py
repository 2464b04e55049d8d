"""The backward differentiates a sigmoid in place of the random step, on purpose.

deep_notes = ["wrong-backward"]
"""

import torch
from torch import nn

torch.manual_seed(0)

stem = nn.Linear(6, 6)
net = nn.ModuleList([stem])
optimizer = torch.optim.SGD(net.parameters(), 0.05)


def train(forward):
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(stem(torch.randn(16, 6))).square().mean()
        loss.backward()
        optimizer.step()


class Sample(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return (x > torch.randn_like(x)).float()

    @staticmethod
    def backward(ctx, grad):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad():
            return torch.autograd.grad(x.sigmoid(), x, grad)


train(Sample.apply)
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
