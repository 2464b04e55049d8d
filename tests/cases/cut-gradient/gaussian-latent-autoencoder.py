"""The latent is drawn with sample(), which runs under no_grad. The reconstruction term never reaches the encoder,
which is trained by the KL term alone, so every parameter still has a gradient.

Repair: Draw the latent with rsample().

names = ["z", "posterior"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.distributions import Normal, kl_divergence

torch.manual_seed(0)


class VAE(nn.Module):
    def __init__(self, width=12, latent=3):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(width, 24), nn.ReLU(inplace=True), nn.Linear(24, 2 * latent))
        self.decoder = nn.Sequential(nn.Linear(latent, 24), nn.ReLU(inplace=True), nn.Linear(24, width))

    def forward(self, x):
        loc, raw_scale = self.encoder(x).chunk(2, dim=-1)
        posterior = Normal(loc, F.softplus(raw_scale) + 1e-3)
        z = posterior.sample()  #: broken blame
        #+ z = posterior.rsample()
        return self.decoder(z), posterior


def negative_elbo(model, x):
    logits, posterior = model(x)
    reconstruction = F.binary_cross_entropy_with_logits(logits, x, reduction="sum")
    divergence = kl_divergence(posterior, Normal(0.0, 1.0)).sum()
    return (reconstruction + divergence) / x.size(0)


patterns = torch.bernoulli(torch.full((4, 12), 0.5))
data = patterns[torch.randint(0, 4, (128,))]
model = VAE()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for epoch in range(6):
    for x in data.split(32):
        optimizer.zero_grad()
        loss = negative_elbo(model, x)
        loss.backward()
        optimizer.step()

with torch.no_grad():
    dreams = model.decoder(Normal(0.0, 1.0).sample((4, 3))).sigmoid()
print(f"mean pixel {dreams.mean():.3f}")
print(f"final {loss.item():.6f}")
