import torch
import torch.nn.functional as F
from blocks_broken import Residual
from torch import nn

torch.manual_seed(25)
net = nn.Sequential(nn.Conv1d(2, 6, 3), Residual(6), Residual(6), nn.AdaptiveAvgPool1d(1), nn.Flatten())
optimizer = torch.optim.Adam(net.parameters(), lr=1e-2)
for signals in torch.randn(5, 8, 2, 12):
    loss = F.cross_entropy(net(signals), signals[:, 0, :6].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
