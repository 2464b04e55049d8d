import torch
from renderer_fixed import composite
from torch import nn

torch.manual_seed(19)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


field = mlp(3, 4)
opt = torch.optim.Adam(field.parameters(), lr=0.01)
for points in torch.randn(5, 6, 8, 3):
    raw = field(points)
    loss = (composite(raw[..., :3].sigmoid(), raw[..., 3:].sigmoid()) - 0.5).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
