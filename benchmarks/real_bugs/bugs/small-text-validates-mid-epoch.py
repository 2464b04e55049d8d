"""With several validations an epoch, the classifier never leaves eval mode after the first, so the rest of the epoch
trains without dropout.

Advice: The library must call `self.model.train()` after each validation; from outside, keep validations_per_epoch at 1.

report = "https://github.com/webis-de/small-text/issues/40"
pins = ["small-text==1.3.1", "transformers==4.40.2", "tokenizers==0.19.1", "huggingface-hub==0.23.5",
    "scikit-learn==1.9.1", "scipy==1.16.3", "joblib==1.6.0", "threadpoolctl==3.8.0", "narwhals==2.31.0"]
kinds = ["wrong-mode"]
fault = ["classification.py:509", "classification.py:602"]
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

from harness import confirm, stand_in

stand_in("dill", "torchtext")
from small_text import TransformerBasedClassification, TransformerModelArguments, TransformersDataset


def examples(count):
    tokens = torch.randint(5, 20, (count, 1, 8))
    return TransformersDataset([(row, torch.ones_like(row), int(row[0, 0]) % 3) for row in tokens])


torch.manual_seed(0)
np.random.seed(0)
with tempfile.TemporaryDirectory() as folder:
    vocabulary = Path(folder, "vocab.txt")
    vocabulary.write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijklmno"]))
    BertTokenizer(vocabulary).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    BertForSequenceClassification(BertConfig(vocab_size=20, num_labels=3, **sizes)).save_pretrained(folder)
    options = {"num_epochs": 3, "lr": 1e-3, "mini_batch_size": 8, "device": "cpu", "cache_dir": folder}
    options["validations_per_epoch"] = 2  #: blame
    classifier = TransformerBasedClassification(TransformerModelArguments(folder), 3, **options)
    classifier.fit(examples(80), validation_set=examples(16))  #: blame


def trains_in_eval_mode():
    modes = []
    classifier.model.register_forward_pre_hook(lambda model, _: modes.append((torch.is_grad_enabled(), model.training)))
    classifier.fit(examples(80), validation_set=examples(16))
    return (True, False) in modes


confirm(trains_in_eval_mode)
