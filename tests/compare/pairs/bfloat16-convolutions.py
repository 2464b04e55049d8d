"""A ReLU network with BatchNorm and pooling under bfloat16, where units fall on the other side of the kink."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(10)
net = nn.Sequential(
    nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2),
    nn.Conv2d(8, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 36, 4),
)
opt = torch.optim.Adam(net.parameters(), lr=1e-3)
for x, y in zip(torch.randn(4, 8, 3, 12, 12), torch.randint(4, (4, 8))):
    opt.zero_grad()
    #- loss = F.cross_entropy(net(x), y)
    with torch.autocast("cpu", dtype=torch.bfloat16):  #+
        loss = F.cross_entropy(net(x), y)  #+
    loss.backward()
    opt.step()
