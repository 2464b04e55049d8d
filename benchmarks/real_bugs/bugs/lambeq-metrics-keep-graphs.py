"""The trainer hands attached predictions to the metrics and stores what they return, so each batch's graph is kept.

Advice: The library must return `y_hat.detach()` from its training step; from outside, detach in the metric or have it
return a float.

report = "https://github.com/Quantinuum/lambeq/pull/251"
pins = ["lambeq==0.5.0", "tensornetwork==0.4.6", "opt-einsum==3.4.0", "scipy==1.16.3"]
kinds = ["graph-leak"]
fault = ["pytorch_trainer.py:203", "trainer.py:375", "trainer.py:395", "trainer.py:396", "trainer.py:413"]
"""

import random
import tempfile

import torch

from harness import confirm, stand_in

stand_in("graphviz", "matplotlib", "pytket", "spacy")
from lambeq import AtomicType, Dataset, PytorchModel, PytorchTrainer, SpiderAnsatz, cups_reader
from lambeq.backend.tensor import Dim


def brier(logits, labels):
    return (logits.sigmoid() - labels).square().mean()  #: blame


random.seed(0)
torch.manual_seed(0)
words = [["cook", "coder"], ["makes", "tests", "likes"], ["soup", "software"]]
sentences = [" ".join(map(random.choice, words)) for _ in range(40)]
labels = [[float("soup" in sentence), float("soup" not in sentence)] for sentence in sentences]
ansatz = SpiderAnsatz({AtomicType.SENTENCE: Dim(2)})
diagrams = [ansatz(diagram) for diagram in cups_reader.sentences2diagrams(sentences)]
model = PytorchModel.from_diagrams(diagrams)
with tempfile.TemporaryDirectory() as folder:
    options = {"epochs": 10, "learning_rate": 0.03, "log_dir": folder, "verbose": "suppress", "seed": 0}
    options |= {"evaluate_functions": {"brier": brier}, "evaluate_on_train": True}  #: blame
    trainer = PytorchTrainer(model, torch.nn.BCEWithLogitsLoss(), **options)
    trainer.fit(Dataset(diagrams, labels, batch_size=2))  #: blame
confirm(lambda: sum(getattr(score, "requires_grad", False) for score in trainer.train_eval_results["brier"]) == 10)
