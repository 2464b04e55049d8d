"""Run by test_on_device.py, on the simulated device."""

import sys

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import gradblame


class Net(nn.Module):
    def __init__(self, skip):
        super().__init__()
        self.first, self.norm, self.last, self.skip = nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 2), skip

    def forward(self, x):
        hidden = self.norm(self.first(x)) + torch.ones(4, device="cuda") + torch.tensor([1.0]).to("cuda")
        return self.last(hidden.tanh() + self.skip(hidden))


class Product(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda")
    def forward(ctx, a, b):
        ctx.save_for_backward(a)
        return a.float().mm(b.float())

    @staticmethod
    @torch.amp.custom_bwd(device_type="cuda")
    def backward(ctx, grad):
        return None, 2 * ctx.saved_tensors[0].float().t().mm(grad.float())


def kinds(result):
    return [finding.kind for finding in result.findings]


x, target = torch.randn(5, 4, device="cuda"), torch.randn(5, 2, device="cuda")
sound = Net(torch.clone).to("cuda")
result = gradblame.check_gradients(sound, x, loss=lambda out: (out - target).square().mean(), batch_dim=0)
assert result.ok, result
assert all(param.device.type == "cuda" and param.grad is None for param in sound.parameters())
assert kinds(gradblame.check_gradients(Net(lambda h: h.detach()).to("cuda"), x)) == ["cut-gradient"]

with gradblame.watch(level="deep") as watch:
    with torch.autocast("cuda", torch.bfloat16, enabled=sys.argv[1] != "mps"):
        loss = Product.apply(x, sound.first.weight).square().mean()
    loss.backward()
assert kinds(watch) == ["wrong-backward"]

noisy = nn.Sequential(nn.Linear(4, 4), nn.Dropout()).to("cuda")
for reentrant in (True, False):
    for preserve in (True, False):
        with gradblame.watch() as watch:
            checkpoint(noisy, sound.first(x), use_reentrant=reentrant, preserve_rng_state=preserve).sum().backward()
        assert kinds(watch) == ["wrong-backward"] * (not preserve), (reentrant, preserve)
