"""For over 1,000 steps. Trainer, with accumulation, clipping, bfloat16, weight averaging and validation.

pins = ["lightning==2.6.6"]
"""

import lightning
import torch
from lightning.pytorch.callbacks import StochasticWeightAveraging
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3))

    def training_step(self, batch, _):
        loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("loss", loss, on_epoch=True)
        return loss

    validation_step = training_step

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


torch.manual_seed(0)
features = torch.randn(128, 8)
labels = features[:, :3].argmax(1)
batches = DataLoader(TensorDataset(features, labels), batch_size=16)
options = {"accumulate_grad_batches": 3, "gradient_clip_val": 1.0, "precision": "bf16-mixed", "logger": False}
trainer = lightning.Trainer(
    max_epochs=350,
    enable_progress_bar=False,
    enable_checkpointing=False,
    callbacks=[StochasticWeightAveraging(0.01, 300)],
    **options,
)
trainer.fit(Classifier(), batches, batches)
