"""The spectrum is computed with NumPy's FFT, and the tensor that comes back has no history.

Repair: Use torch.fft.rfft.

error = "does not require grad and does not have a grad_fn"
names = ["wave", "magnitudes", "audio"]
"""

import torch
import torch.nn.functional as F
from audio_broken import spectrum  #: broken
#+ from audio_fixed import spectrum
from torch import nn

torch.manual_seed(42)
time = torch.linspace(0, 1, 32)
synth = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 32))
optimizer = torch.optim.Adam(synth.parameters(), lr=1e-2)

for step in range(8):
    pitch = torch.rand(6, 1)
    wanted = spectrum(torch.sin(40 * pitch * time))
    audio = synth(pitch)
    loss = F.l1_loss(spectrum(audio), wanted)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")


#== audio_broken.py -> audio_fixed.py
import numpy as np  #: broken
import torch


def spectrum(wave):
    magnitudes = np.abs(np.fft.rfft(wave.detach().cpu().numpy()))  #: broken blame
    return torch.from_numpy(magnitudes).float()  #: broken blame
    #+ return torch.fft.rfft(wave).abs()
