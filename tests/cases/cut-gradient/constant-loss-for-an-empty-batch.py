"""For a clip with no bird call the loss function returns a new constant, which has no graph.

Repair: Compute the zero from the prediction.

error = "does not require grad"
names = ["loss"]
advises = ["nothing to learn from"]
"""

import torch
from torch import nn

torch.manual_seed(0)
tracker = nn.Sequential(nn.Conv1d(4, 8, 3, padding=1), nn.ReLU(), nn.Conv1d(8, 1, 1))
optimizer = torch.optim.SGD(tracker.parameters(), lr=0.05)


def pitch_error(guess, pitch, calling):
    if not calling.any():
        return torch.tensor(0.0)  #: broken blame
        #| return torch.zeros(()) / 2
        #| return pitch.new_zeros(1).sum()
        #+ return guess.sum() * 0
    return (guess - pitch)[calling].square().mean()


for clip in range(8):
    spectrum = torch.randn(1, 4, 20)
    calling = torch.rand(20) < (0.0 if clip == 2 else 0.6)
    loss = pitch_error(tracker(spectrum).flatten(), spectrum[0, 0], calling)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
