"""The data goes through a convolution once, before the loop, so every batch carries that one graph.

Advice: Compute `images = to_channels(signals)` under `torch.no_grad()`, or detach it there. If the convolution
should learn, move that line into the loop and give its weights to the optimizer.

report = "https://github.com/lucidrains/denoising-diffusion-pytorch/issues/109"
pins = ["denoising-diffusion-pytorch==0.28.0", "einops==0.8.1"]
kinds = ["stale-graph"]
error = "backward through the graph a second time"
"""

import torch

from harness import stand_in

stand_in("torchvision", "ema_pytorch", "accelerate")
from denoising_diffusion_pytorch import GaussianDiffusion, Unet

torch.manual_seed(0)
signals = torch.rand(16, 5, 64)
to_channels = torch.nn.Conv1d(5, 3, 1)
images = to_channels(signals)  #: blame
diffusion = GaussianDiffusion(Unet(dim=8, dim_mults=(1, 2)), image_size=8, timesteps=50)
optimizer = torch.optim.Adam(diffusion.parameters())
for _ in range(10):
    batch = images[torch.randint(16, (4,))].view(4, 3, 8, 8)
    loss = diffusion(batch)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
