"""The scale-invariant loss divides by the target's energy with no epsilon, so a silent target gives 0 / 0.

Advice: The library must add its epsilon to that denominator; from outside, drop silent targets or use a later release.

report = "https://github.com/csteinmetz1/auraloss/issues/25"
pins = ["auraloss==0.2.1", "scipy==1.16.3"]
kinds = ["non-finite"]
fault = ["time.py:140"]
"""

import torch

from harness import confirm, stand_in

stand_in("librosa", "matplotlib")
from auraloss.time import SISDRLoss

torch.manual_seed(0)
separator = torch.nn.Conv1d(1, 1, 9, padding=4)
optimizer = torch.optim.Adam(separator.parameters(), lr=0.01)
criterion = SISDRLoss()
vocals = torch.sin(torch.rand(40, 1, 1) * torch.arange(256) / 4)
vocals[25] = 0  # An instrumental passage.
mixes = vocals + 0.3 * torch.randn_like(vocals)
for mix, voice in zip(mixes.split(4), vocals.split(4), strict=True):
    loss = criterion(separator(mix), voice)  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: separator.weight.isnan().all())
