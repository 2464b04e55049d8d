import torch
import torch.nn.functional as F
from monitoring_broken import Monitor
from torch import nn

torch.manual_seed(46)
model = nn.Sequential(nn.Conv1d(2, 16, 3), nn.GELU(), nn.Conv1d(16, 2, 3))
monitor = Monitor(model[1])
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for signal in torch.randn(30, 8, 2, 40):
    loss = F.mse_loss(model(signal), signal[..., 2:-2])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
