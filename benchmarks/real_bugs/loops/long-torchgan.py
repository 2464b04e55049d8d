"""A small DCGAN under torchgan's Trainer, for over 1,000 steps.

pins = ["torchgan==0.1.0"]
"""

import torch
from torch.utils.data import DataLoader, TensorDataset

from harness import stand_in

stand_in("torchvision", "wget")
from torchgan import losses, models, trainer

torch.manual_seed(0)
line = torch.linspace(-1, 1, 16)
images = torch.sin(torch.randn(320, 1, 1, 1) * 3 * line + torch.randn(320, 1, 1, 1) * 3 * line[:, None])
adam = {"name": torch.optim.Adam, "args": {"lr": 2e-4, "betas": (0.5, 0.999)}}
generator = {"encoding_dims": 8, "out_size": 16, "out_channels": 1, "step_channels": 4}
discriminator = {"in_size": 16, "in_channels": 1, "step_channels": 4}
networks = {
    "generator": {"name": models.DCGANGenerator, "args": generator, "optimizer": adam},
    "discriminator": {"name": models.DCGANDiscriminator, "args": discriminator, "optimizer": adam},
}
both = [losses.MinimaxGeneratorLoss(), losses.MinimaxDiscriminatorLoss()]
loop = trainer.Trainer(networks, both, device=torch.device("cpu"), epochs=55)
loop(DataLoader(TensorDataset(images, torch.zeros(320)), batch_size=16, shuffle=True))
