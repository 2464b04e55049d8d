"""Lightning runs the training step inside the optimizer's closure, and the AdamW of transformers calls that closure
under no_grad.

Advice: In configure_optimizers, change AdamW to torch.optim.AdamW. Calling torch.set_grad_enabled(True) in
training_step is no repair: the update of the weights then fails.

report = "https://github.com/Lightning-AI/pytorch-lightning/issues/18254"
pins = [
    "pytorch-lightning==2.0.6",
    "setuptools==69.5.1",
    "transformers==4.40.2",
    "tokenizers==0.19.1",
    "huggingface-hub==0.23.5",
]
kinds = ["cut-gradient"]
error = "does not require grad and does not have a grad_fn"
fault = ["optimization.py:540", "optimization.py:549"]
"""

import pytorch_lightning as pl
import torch
from transformers import AdamW


class Classifier(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.words, self.head = torch.nn.EmbeddingBag(30, 8), torch.nn.Linear(8, 2)

    def training_step(self, batch, index):
        tokens, labels = batch
        return torch.nn.functional.cross_entropy(self.head(self.words(tokens)), labels)

    def configure_optimizers(self):
        return AdamW(self.parameters(), lr=0.01)  #: blame


torch.manual_seed(0)
texts = torch.utils.data.TensorDataset(torch.randint(30, (64, 6)), torch.randint(2, (64,)))
trainer = pl.Trainer(max_epochs=2, accelerator="cpu", barebones=True)
trainer.fit(Classifier(), torch.utils.data.DataLoader(texts, batch_size=8))  #: blame
