"""Feedback alignment deliberately sends errors back through fixed random weights.

deep_notes = ["wrong-backward"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(31)


class FeedbackAlignment(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, feedback):
        ctx.save_for_backward(x, feedback)
        return x @ weight.t()

    @staticmethod
    def backward(ctx, grad):
        x, feedback = ctx.saved_tensors
        return grad @ feedback, grad.t() @ x, None


first, weight, feedback = nn.Linear(4, 6), nn.Parameter(0.1 * torch.randn(2, 6)), torch.randn(2, 6)
opt = torch.optim.SGD([*first.parameters(), weight], lr=0.05)
for x in torch.randn(15, 8, 4):
    loss = F.mse_loss(FeedbackAlignment.apply(first(x).tanh(), weight, feedback), x[:, :2])
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
