import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(32)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


model = mlp(4, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.05)


def previews():
    while True:
        with torch.no_grad():
            sample = model(torch.ones(1, 4))
        yield sample


preview = previews()
for step, x in enumerate(torch.randn(16, 8, 4), 1):
    loss = F.mse_loss(model(x), x[:, :1])
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 10 == 0:
        print("preview", next(preview).item())

print(f"final {loss.item():.6f}")
