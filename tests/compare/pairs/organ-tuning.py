"""The same model and loss run under bfloat16 autocast, so only the rounding of the matrix products changes."""
import torch
from torch import nn


class Ear(nn.Module):
    def __init__(self):
        super().__init__()
        self.partials = nn.Linear(24, 48)
        self.level = nn.LayerNorm(48)
        self.blend = nn.Linear(48, 48)
        self.note = nn.Linear(48, 12)

    def forward(self, spectrum):
        h = self.level(self.partials(spectrum))
        return self.note(h + nn.functional.gelu(self.blend(h)))


def pipes(count):
    note = torch.randint(12, (count,))
    return nn.functional.one_hot(note, 12).repeat(1, 2) + 0.3 * torch.randn(count, 24), note


torch.manual_seed(440)
ear = Ear()
opt = torch.optim.AdamW(ear.parameters(), lr=2e-3)
for register in range(5):
    spectrum, note = pipes(64)
    #- loss = nn.functional.cross_entropy(ear(spectrum), note)
    with torch.autocast("cpu", dtype=torch.bfloat16):  #+
        logits = ear(spectrum)  #+
    loss = nn.functional.cross_entropy(logits.float(), note)  #+
    opt.zero_grad()
    loss.backward()
    opt.step()
print("final", loss.item())
