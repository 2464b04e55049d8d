"""The model's forward ends in softmax, and its training step gives that to cross_entropy.

Advice: The library must pass logits to cross_entropy; from outside, override forward or use a later release.

report = "https://github.com/Lightning-Universe/lightning-bolts/issues/654"
pins = ["lightning-bolts==0.3.3", "pytorch-lightning==2.6.6"]
kinds = ["loss-misuse"]
fault = ["logistic_regression.py:47", "logistic_regression.py:59"]
"""

import pytorch_lightning
import torch

from harness import confirm, stand_in

unused = "callbacks datamodules datasets losses metrics optimizers transforms utils"
unused += " models.autoencoders models.mnist_module models.vision"
stand_in(*(f"pl_bolts.{name}" for name in unused.split()))
from pl_bolts.models.regression import LogisticRegression

torch.manual_seed(0)
features = torch.randn(128, 4)
batches = torch.utils.data.DataLoader(list(zip(features, features[:, :3].argmax(1), strict=True)), batch_size=8)
model = LogisticRegression(input_dim=4, num_classes=3)  #: blame
del LogisticRegression.validation_epoch_end  # Lightning 2 refuses this hook.
trainer = pytorch_lightning.Trainer(max_epochs=1, barebones=True)
trainer.fit(model, batches)  #: blame
# However sure the model is, the loss of three classes can't fall below 0.55.
model.linear.weight.data = 1000 * torch.eye(3, 4)
confirm(lambda: model.training_step(next(iter(batches)), 0)["loss"] > 0.55)
