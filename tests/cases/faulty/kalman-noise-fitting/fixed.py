import torch
from filters_fixed import Kalman

torch.manual_seed(1)
kf = Kalman()
opt = torch.optim.Adam(kf.parameters(), lr=0.05)
for window in torch.randn(60).cumsum(0).split(10):
    loss = sum(kf(y) for y in window) / len(window)
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
