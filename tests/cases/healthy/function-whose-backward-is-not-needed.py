"""A Function makes nodes that never run, on purpose.

Its result is logged, is a second output that the training ignores, or is a target.

deep_notes = ["wrong-backward"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Binarise(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.sign()

    @staticmethod
    def backward(ctx, grad):
        return grad


class Hasher(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.decode = nn.Linear(4, 8), nn.Linear(8, 4)

    def forward(self, x):
        codes = self.encode(x)
        return self.decode(codes), codes, Binarise.apply(codes)


model = Hasher()
opt = torch.optim.SGD(model.parameters(), 0.05)
for x in torch.randn(6, 8, 4):
    rebuilt, codes, bits = model(x)
    #| rebuilt = model(x)[0]
    #| rebuilt, codes, bits = model(x)
    loss, balance = F.mse_loss(rebuilt, x), bits.mean().item()
    #| loss = F.mse_loss(rebuilt, x)
    #| loss = F.mse_loss(rebuilt, x) + F.mse_loss(codes, bits.detach())
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
