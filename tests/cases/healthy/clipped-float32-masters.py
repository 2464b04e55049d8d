"""The optimizer holds float32 copies of bfloat16 weights. Their gradients are copied by hand, and then clipped.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import clip_grad_norm_
from torch.optim import Adam

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
model = mlp().bfloat16()
masters = [p.detach().float().requires_grad_() for p in model.parameters()]
opt = Adam(masters, 1e-5)
for _ in range(30):
    model.zero_grad()
    F.mse_loss(model(x.bfloat16()).float(), y).backward()
    for master, p in zip(masters, model.parameters()):
        master.grad = p.grad.float()
    clip_grad_norm_(masters, 1.0)
    opt.step()
    for master, p in zip(masters, model.parameters()):
        p.data.copy_(master.data)

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
