"""The MAPE loss divides by the target and zeroes the infinite results afterwards. A day without sales then gives 0 / 0
in the backward pass, the weights turn NaN, and from there on the loss reads 0.

Advice: The library must replace zero denominators before it divides, and mask those terms; from outside, use MAELoss
or keep zeros out of the targets.

report = "https://github.com/unit8co/darts/issues/2517"
pins = ["darts==0.30.0", "numpy==1.26.4"]
kinds = ["non-finite"]
fault = ["losses.py:17", "losses.py:76"]
"""

import torch
from torch import nn

from harness import confirm, stand_in

stand_in("matplotlib", "darts.timeseries", "darts.utils.utils")
from darts.utils.losses import MapeLoss

torch.manual_seed(0)
sales = 2 + torch.sin(torch.arange(400) * 2 * torch.pi / 7) + 0.1 * torch.randn(400)
sales[250] = 0  #: blame
windows = sales.unfold(0, 17, 1)
model = nn.Sequential(nn.Linear(14, 32), nn.ReLU(), nn.Linear(32, 3))
criterion = MapeLoss()  #: blame
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
for _ in range(2):
    for batch in windows.split(32):
        loss = criterion(model(batch[:, :14]), batch[:, 14:])  #: blame
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print("loss", loss.item())
confirm(lambda: loss == 0 and model(windows[:, :14]).isnan().all())
