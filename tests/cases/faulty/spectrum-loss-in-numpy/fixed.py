import torch
import torch.nn.functional as F
from audio_fixed import spectrum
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
