"""The predicted shift becomes an integer index, so the locator gets no gradient.

Repair: Weigh the positions softly.

names = ["self.locator", "locator", "shift"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(4)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class Glimpse(nn.Module):
    def __init__(self):
        super().__init__()
        self.locator, self.reader = nn.Linear(10, 1), mlp(1, 1)

    def forward(self, signal):
        shift = self.locator(signal).sigmoid() * 9
        patch = signal.gather(1, shift.long())  #: broken blame
        #+ patch = (signal * (1 - (torch.arange(10) - shift).abs()).relu()).sum(1, keepdim=True)
        return self.reader(patch)


model = Glimpse()
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for signal in torch.randn(20, 8, 10):
    loss = F.mse_loss(model(signal), signal.amax(1, keepdim=True))
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
