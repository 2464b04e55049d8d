"""Every tenth step the optimised latent is clamped in place with recording on, which autograd forbids for a leaf.

Repair: Clamp under torch.no_grad().

error = "a leaf Variable that requires grad"
names = ["latent"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


def build_decoder():
    decoder = nn.Sequential(
        nn.Linear(6, 32), nn.ReLU(), nn.Unflatten(1, (2, 4, 4)), nn.ConvTranspose2d(2, 3, 4, 2, 1), nn.Sigmoid()
    )
    return decoder.eval().requires_grad_(False)


def project(decoder, photo, steps=25, truncation=2.0):
    latent = torch.zeros(len(photo), 6, requires_grad=True)
    optimizer = torch.optim.Adam([latent], lr=0.2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step in range(1, steps + 1):
        jitter = torch.randn_like(latent).mul_(0.05 * (1 - step / steps))
        render = decoder(latent + jitter)
        loss = F.mse_loss(render, photo) + F.l1_loss(F.avg_pool2d(render, 2), F.avg_pool2d(photo, 2))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 10 == 0:
            latent.clamp_(-truncation, truncation)  #: broken blame
            #+ with torch.no_grad():
                #+ latent.clamp_(-truncation, truncation)
    return latent.detach(), loss.item()


if __name__ == "__main__":
    torch.manual_seed(22)
    decoder = build_decoder()
    code, error = project(decoder, decoder(torch.randn(2, 6)))
    print(f"final {error:.6f}")
