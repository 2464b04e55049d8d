"""A fused optimizer takes the scale out itself."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(7)
net = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 4))
#- opt = torch.optim.Adam(net.parameters(), lr=1e-2)
opt = torch.optim.Adam(net.parameters(), lr=1e-2, fused=True)  #+
scaler = torch.amp.GradScaler("cpu")  #+
for x, y in zip(torch.randn(4, 32, 8), torch.randint(4, (4, 32))):
    opt.zero_grad()
    loss = F.cross_entropy(net(x), y)
    #- loss.backward()
    #- opt.step()
    scaler.scale(loss).backward()  #+
    scaler.step(opt)  #+
    scaler.update()  #+
