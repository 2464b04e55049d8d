"""Mixed precision with master weights and dynamic loss scaling. The scale starts high on purpose: overflowing
gradients are detected and discarded and the scale is halved, so no Inf reaches the weights. The optimizer holds the
float32 copies.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(1)

model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3)).half()
model_params = list(model.parameters())
master_params = [p.detach().clone().float().requires_grad_() for p in model_params]
optimizer = torch.optim.Adam(master_params, lr=1e-2)
scale, clean_steps = 2.0**20, 0

for step in range(70):
    x = torch.randn(16, 6)
    loss = F.cross_entropy(model(x.half()).float(), x[:, :3].argmax(1))
    model.zero_grad()
    (loss * scale).backward()
    if not all(torch.isfinite(p.grad).all() for p in model_params):
        scale, clean_steps = scale / 2, 0
        continue
    for master, p in zip(master_params, model_params):
        if master.grad is None:
            master.grad = master.data.new(*master.size())
        master.grad.data.copy_(p.grad.data).div_(scale)
    optimizer.step()
    for master, p in zip(master_params, model_params):
        p.data.copy_(master.data)
    clean_steps += 1
    if clean_steps % 20 == 0:
        scale *= 2

print(f"final {loss.item():.6f}")
