"""Learned Step Size Quantization. The custom backward is the paper's straight-through estimator with its scaled
step-size gradient, a surrogate on purpose. Step sizes are initialised from data before first use.

deep_notes = ["wrong-backward"]
"""

import math

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(3)


class FunLSQ(torch.autograd.Function):
    @staticmethod
    def forward(ctx, weight, alpha, g, Qn, Qp):
        ctx.save_for_backward(weight, alpha)
        ctx.other = g, Qn, Qp
        return (weight / alpha).round().clamp(Qn, Qp) * alpha

    @staticmethod
    def backward(ctx, grad):
        weight, alpha = ctx.saved_tensors
        g, Qn, Qp = ctx.other
        q = weight / alpha
        small, big = (q < Qn).float(), (q > Qp).float()
        middle = 1.0 - small - big
        grad_alpha = ((small * Qn + big * Qp + middle * (q.round() - q)) * grad * g).sum().unsqueeze(0)
        return middle * grad, grad_alpha, None, None, None


class LinearLSQ(nn.Linear):
    def __init__(self, n_in, n_out):
        super().__init__(n_in, n_out)
        self.alpha = nn.Parameter(torch.Tensor(1))
        self.register_buffer("init_state", torch.zeros(1))

    def forward(self, x):
        if self.init_state == 0:
            self.alpha.data.copy_(2 * self.weight.abs().mean() / math.sqrt(7))
            self.init_state.fill_(1)
        g = 1 / math.sqrt(self.weight.numel() * 7)
        return F.linear(x, FunLSQ.apply(self.weight, self.alpha, g, -8, 7), self.bias)


model = nn.Sequential(LinearLSQ(6, 16), nn.ReLU(), LinearLSQ(16, 3))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for step in range(60):
    x = torch.randn(32, 6)
    loss = F.cross_entropy(model(x), x[:, :3].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
