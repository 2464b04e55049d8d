"""A fixed STFT takes the root of the power with no epsilon. Frames of padding have zero power, and a NaN gradient.

Advice: Ask for the complex output and add an epsilon under your own root, or have the library add one at line 306,
as it does for a trainable STFT.

report = "https://github.com/KinWaiCheuk/nnAudio/issues/138"
pins = ["nnAudio==0.3.3", "scipy==1.16.3"]
kinds = ["non-finite"]
fault = ["stft.py:306"]
"""

import torch
from nnAudio.features import STFT

from harness import confirm

torch.manual_seed(0)
denoiser = torch.nn.Conv1d(1, 1, 9, padding=4)
stft = STFT(n_fft=64, hop_length=16, output_format="Magnitude", verbose=False)
optimizer = torch.optim.Adam(denoiser.parameters())
valid = torch.arange(512) < torch.tensor([512, 480, 400, 300]).view(4, 1, 1)
for _ in range(10):
    clean = torch.sin(torch.rand(4, 1, 1) * torch.arange(512)) * valid
    estimate = denoiser(clean + 0.1 * torch.randn_like(clean)) * valid
    magnitude = stft(estimate)  #: blame
    loss = torch.nn.functional.l1_loss(magnitude, stft(clean))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: denoiser.weight.isnan().all())
