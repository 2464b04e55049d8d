"""Adam written out, after a BatchNorm that leaves a bias with a gradient of pure rounding."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(35)
net = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Tanh(), nn.Linear(16, 1))
#- opt = torch.optim.Adam(net.parameters(), lr=0.01)
moments = {p: (torch.zeros_like(p), torch.zeros_like(p)) for p in net.parameters()}  #+
for step, x in enumerate(torch.randn(5, 10, 8), 1):
    F.mse_loss(net(x), x[:, :1]).backward()
    #- opt.step()
    with torch.no_grad():  #+
        for p, (mean, square) in moments.items():  #+
            mean += 0.1 * (p.grad - mean)  #+
            square += 0.001 * (p.grad**2 - square)  #+
            p -= 0.01 * mean / (1 - 0.9**step) / ((square / (1 - 0.999**step)).sqrt() + 1e-8)  #+
    net.zero_grad(set_to_none=False)
