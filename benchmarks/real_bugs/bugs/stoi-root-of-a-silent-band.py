"""The loss takes the square root of each band's energy with no epsilon, so a silent frame gives NaN gradients.

Advice: The library must add an epsilon before the square root; from outside, add faint noise to the estimate, or cut
the padding off before the loss.

report = "https://github.com/mpariente/pytorch_stoi/issues/7"
pins = ["torch-stoi==0.1.2", "pystoi==0.4.1", "scipy==1.16.3"]
kinds = ["non-finite"]
fault = ["stoi.py:128"]
"""

import torch
from torch import nn

from harness import confirm, stand_in

stand_in("torchaudio")
from torch_stoi import NegSTOILoss

torch.manual_seed(0)
first, last = nn.Conv1d(1, 4, 9, padding=4, bias=False), nn.Conv1d(4, 1, 9, padding=4, bias=False)
denoiser = nn.Sequential(first, nn.Tanh(), last)
criterion = NegSTOILoss(sample_rate=10000, do_resample=False)
optimizer = torch.optim.Adam(denoiser.parameters())
seconds = torch.arange(8000) / 10000
for step in range(12):
    clean = torch.randn(3, 8000) * (1.1 + torch.sin(25 * seconds + 6 * torch.rand(3, 1)))
    noisy = clean + 0.5 * torch.randn(3, 8000)
    if step >= 5:
        clean[-1, 6500:] = noisy[-1, 6500:] = 0  # A short clip, padded to the batch's length.
    estimate = denoiser(noisy[:, None])[:, 0]
    loss = criterion(estimate, clean).mean()  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: any(weight.isnan().any() for weight in denoiser.parameters()))
