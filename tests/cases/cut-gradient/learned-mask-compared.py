"""The learned pruning scores are thresholded with no straight-through estimator.

Repair: Add the straight-through term.

names = ["self.scores", "scores", "mask"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(10)


class Masked(nn.Linear):
    def __init__(self, n_in, n_out):
        super().__init__(n_in, n_out)
        self.scores = nn.Parameter(0.1 * torch.randn(n_out, n_in))

    def forward(self, x):
        keep = self.scores.sigmoid()
        mask = (keep > 0.5).float()  #: blame
        #+ mask = mask + keep - keep.detach()
        return F.linear(x, self.weight * mask, self.bias)


model = nn.Sequential(Masked(5, 8), nn.ReLU(), Masked(8, 1))
opt = torch.optim.Adam(model.parameters(), lr=0.02)
for x in torch.randn(20, 8, 5):
    loss = F.mse_loss(model(x), x[:, :1])
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
