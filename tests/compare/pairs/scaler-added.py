"""float16 autocast with GradScaler, unscaled before the clip."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(7)
net = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 4))
opt = torch.optim.AdamW(net.parameters(), lr=1e-2)
scaler = torch.amp.GradScaler("cpu", init_scale=1024.0)  #+
for x, y in zip(torch.randn(4, 32, 8), torch.randint(4, (4, 32))):
    opt.zero_grad()
    #- F.cross_entropy(net(x), y).backward()
    with torch.autocast("cpu", dtype=torch.float16):  #+
        loss = F.cross_entropy(net(x), y)  #+
    scaler.scale(loss).backward()  #+
    scaler.unscale_(opt)  #+
    nn.utils.clip_grad_norm_(net.parameters(), 0.1)
    #- opt.step()
    scaler.step(opt)  #+
    scaler.update()  #+
