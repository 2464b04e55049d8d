"""Score distillation as in stable-dreamfusion. The custom Function returns a dummy loss and injects the diffusion
prior's gradient on purpose; the prior runs without a graph because the method omits its Jacobian.

deep_notes = ["wrong-backward"]
"""

import random

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(1)
random.seed(1)


class SpecifyGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, input_tensor, gt_grad):
        ctx.save_for_backward(gt_grad)
        return torch.ones([1], dtype=input_tensor.dtype)

    @staticmethod
    def backward(ctx, grad_scale):
        (gt_grad,) = ctx.saved_tensors
        return gt_grad * grad_scale, None


def prior_noise(noisy, alpha):
    return (1 - alpha).sqrt() * (noisy - alpha.sqrt() * mode) / (0.01 * alpha + 1 - alpha)


mode = torch.linspace(-0.8, 0.8, 16)[:, None]
alphas = torch.cumprod(1 - torch.linspace(0.01, 0.2, 30), 0)
field = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1), nn.Tanh())
pixels = torch.linspace(-1, 1, 16)[:, None]
optimizer = torch.optim.Adam(field.parameters(), lr=1e-2)
for step in range(100):
    optimizer.zero_grad()
    latents = field(pixels)
    alpha = alphas[random.randrange(1, 29)]
    with torch.no_grad():
        noise = torch.randn_like(latents)
        predicted = prior_noise(alpha.sqrt() * latents + (1 - alpha).sqrt() * noise, alpha)
    SpecifyGradient.apply(latents, torch.nan_to_num((1 - alpha) * (predicted - noise))).backward()
    optimizer.step()

loss = F.mse_loss(field(pixels), mode)
print(f"final {loss.item():.6f}")
