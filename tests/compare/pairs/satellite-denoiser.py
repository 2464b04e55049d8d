"""The skip connection is stored detached, so the stem gets gradient only through the deep path.

stage = "gradients"
names = ["stem", "stem.weight", "stem.bias"]
"""
import torch
import torch.nn.functional as F
from torch import nn


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(2, 6, 3, padding=1)
        self.down = nn.Conv2d(6, 10, 3, stride=2, padding=1)
        self.up = nn.ConvTranspose2d(10, 6, 2, stride=2)
        self.fuse = nn.Conv2d(12, 2, 1)
        self.features = {}  #+
#+
    def remember(self, key, value):  #+
        self.features[key] = value.detach()  #+ blame
        return value  #+

    def forward(self, tile):
        #- fine = F.relu(self.stem(tile))
        #- coarse = F.relu(self.down(fine))
        #- return self.fuse(torch.cat([self.up(coarse), fine], 1))
        fine = self.remember("fine", F.relu(self.stem(tile)))  #+ blame
        coarse = self.remember("coarse", F.relu(self.down(fine)))  #+
        joined = torch.cat([self.up(coarse), self.features["fine"]], 1)  #+ blame
        return self.fuse(joined)  #+


def tiles(count):
    for _ in range(count):
        clean = F.interpolate(torch.rand(4, 2, 3, 3), size=12, mode="bilinear")
        yield clean + 0.1 * torch.randn_like(clean), clean


torch.manual_seed(8)
net = Denoiser()
opt = torch.optim.Adam(net.parameters(), lr=5e-3)
for noisy, clean in tiles(5):
    loss = F.mse_loss(net(noisy), clean)
    opt.zero_grad()
    loss.backward()
    opt.step()
print("final", loss.item())
