"""One label tensor is refilled for the fake batch while the real batch's loss, which saved it, has not yet been
back-propagated.

Repair: Use a separate tensor for the fake labels.

error = "modified by an inplace operation"
names = ["label"]
"""

import torch
import torch.nn as nn

torch.manual_seed(19)
batch_size, nz, real_label, fake_label = 8, 6, 1.0, 0.0

netG = nn.Sequential(nn.ConvTranspose2d(nz, 8, 4), nn.ReLU(True), nn.ConvTranspose2d(8, 1, 4, 2, 1), nn.Tanh())
netD = nn.Sequential(nn.Conv2d(1, 8, 4, 2, 1), nn.LeakyReLU(0.2, True), nn.Conv2d(8, 1, 4), nn.Sigmoid())
criterion = nn.BCELoss()
optimizerG = torch.optim.Adam(netG.parameters(), lr=2e-4, betas=(0.5, 0.999))
optimizerD = torch.optim.Adam(netD.parameters(), lr=2e-4, betas=(0.5, 0.999))
glyphs = torch.randn(40, 1, 8, 8).sign()

for real in glyphs.split(batch_size):
    netD.zero_grad()
    label = torch.full((batch_size,), real_label)
    errD_real = criterion(netD(real).view(-1), label)

    fake = netG(torch.randn(batch_size, nz, 1, 1))
    label.fill_(fake_label)  #: broken blame
    #+ label = torch.full((batch_size,), fake_label)
    errD_fake = criterion(netD(fake.detach()).view(-1), label)
    errD = errD_real + errD_fake
    errD.backward()
    optimizerD.step()

    netG.zero_grad()
    label.fill_(real_label)
    errG = criterion(netD(fake).view(-1), label)
    errG.backward()
    optimizerG.step()

print(f"final {errG.item():.6f}")
