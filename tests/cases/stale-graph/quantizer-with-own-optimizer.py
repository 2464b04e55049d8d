"""The quantizer trains its codebook with a private backward call inside forward(); that loss is not detached from
the encoder output, so it frees the encoder's graph before the main backward.

Repair: Detach the encoder output in the codebook's private loss.

error = "Trying to backward through the graph a second time"
names = ["z", "fit"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

from quantize_broken import Quantizer  #: broken
#+ from quantize_fixed import Quantizer


class AutoEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(8, 12), nn.ReLU(), nn.Linear(12, 3))
        self.quantizer = Quantizer(codes=6, dim=3)
        self.decoder = nn.Sequential(nn.Linear(3, 12), nn.ReLU(), nn.Linear(12, 8))

    def forward(self, x):
        q, commitment = self.quantizer(self.encoder(x))
        return F.mse_loss(self.decoder(q), x) + 0.25 * commitment


torch.manual_seed(16)
model = AutoEncoder()
optimizer = torch.optim.Adam([*model.encoder.parameters(), *model.decoder.parameters()], lr=5e-3)
for x in torch.randn(8, 16, 8):
    optimizer.zero_grad()
    loss = model(x)
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")


#== quantize_broken.py -> quantize_fixed.py
import torch
import torch.nn as nn
import torch.nn.functional as F


class Quantizer(nn.Module):
    def __init__(self, codes, dim):
        super().__init__()
        self.codebook = nn.Embedding(codes, dim)
        self.inner = torch.optim.SGD(self.codebook.parameters(), lr=0.5)

    def refit(self, z, nearest):
        fit = F.mse_loss(self.codebook(nearest), z)  #: broken blame
        #+ fit = F.mse_loss(self.codebook(nearest), z.detach())
        self.inner.zero_grad()
        fit.backward()  #: blame
        self.inner.step()

    def forward(self, z):
        with torch.no_grad():
            nearest = torch.cdist(z, self.codebook.weight).argmin(1)
        if self.training:
            self.refit(z, nearest)  #: blame
        chosen = self.codebook(nearest).detach()
        return z + (chosen - z).detach(), F.mse_loss(z, chosen)
