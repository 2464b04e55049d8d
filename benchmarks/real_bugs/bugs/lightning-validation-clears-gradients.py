"""The validation loop clears the gradients when it starts. If it starts between two accumulated batches, the batches
since the last step never reach an update.

Advice: Make val_check_interval a multiple of accumulate_grad_batches, or use release 2.1 or later, which keeps the
gradients until they are applied.

report = "https://github.com/Lightning-AI/pytorch-lightning/pull/18710"
pins = ["pytorch-lightning==2.0.9", "setuptools==69.5.1"]
kinds = ["stale-grad"]
fault = ["evaluation_loop.py:233"]
"""

import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from harness import confirm


class Regressor(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 1))

    def training_step(self, batch, index):
        x, y = batch
        return nn.functional.mse_loss(self.net(x), y)

    def validation_step(self, batch, index):
        x, y = batch
        self.log("error", nn.functional.l1_loss(self.net(x), y))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05)


def batches(count):
    x = torch.randn(8 * count, 6)
    return DataLoader(TensorDataset(x, x.sum(1, keepdim=True)), batch_size=8)


def fit(**options):
    torch.manual_seed(0)
    model = Regressor()
    options |= {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
    trainer = pl.Trainer(max_epochs=2, accumulate_grad_batches=4, val_check_interval=6, **options)  #: blame
    trainer.fit(model, batches(24), batches(2))  #: blame
    return model.net[0].weight


weight = fit()
confirm(lambda: not torch.allclose(weight, fit(limit_val_batches=0), atol=1e-4))
