"""The optimizer holds float32 copies that no backward pass reaches. Gradients are copied to them by hand, and the
result is written back through .data after the pass.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(10)
model = nn.Sequential(nn.Linear(5, 12), nn.ReLU(), nn.Linear(12, 1)).bfloat16()
masters = [nn.Parameter(p.detach().float()) for p in model.parameters()]
optimizer = torch.optim.Adam(masters, lr=1e-2)

for x in torch.randn(12, 16, 5):
    loss = F.mse_loss(model(x.bfloat16()).float(), x[:, :1])
    model.zero_grad()
    loss.backward()
    for master, p in zip(masters, model.parameters()):
        master.grad = p.grad.float()
    optimizer.step()
    for master, p in zip(masters, model.parameters()):
        p.data.copy_(master.data)
print(f"final {loss.item():.6f}")
