"""The Function injects a chosen gradient; its forward value is a dummy.
"""

import torch
from torch import nn

torch.manual_seed(16)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class SpecifyGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, latents, gradient):
        ctx.save_for_backward(gradient)
        return torch.ones(1)

    @staticmethod
    def backward(ctx, scale):
        return ctx.saved_tensors[0] * scale, None


scene, denoiser = mlp(2, 4), mlp(4, 4).requires_grad_(False)
opt = torch.optim.Adam(scene.parameters())
for camera in torch.randn(12, 3, 2):
    latents = scene(camera)
    with torch.no_grad():
        noise = torch.randn_like(latents)
        gradient = denoiser(latents + noise) - noise
    loss = SpecifyGradient.apply(latents, torch.nan_to_num(gradient))
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
