"""Item2Vec ends in a sigmoid and is trained with BCEWithLogitsLoss, which applies another, so the loss can't get near
zero.

Advice: The library must give the loss the raw scores; from outside, set model.out_act to nn.Identity().

report = "https://github.com/yudi-mars/daisyRec/pull/15"
pins = ["daisyrec==2.3.0"]
kinds = ["loss-misuse"]
fault = ["Item2VecRecommender.py:53", "Item2VecRecommender.py:70"]
"""

import logging

import torch
from torch.utils.data import DataLoader, TensorDataset

from harness import confirm, stand_in

stand_in("scipy", "sklearn", "pandas", "colorlog", "colorama")
from daisy.model.Item2VecRecommender import Item2Vec

torch.manual_seed(0)
items, neighbours = torch.randint(12, (2, 256))
together = (items % 2 == neighbours % 2).long()
config = {"user_num": 2, "item_num": 12, "factors": 8, "train_ur": {0: {0, 2}, 1: {1, 3}}, "topk": 3, "gpu": ""}
config |= {"lr": 0.05, "epochs": 8, "optimizer": "default", "init_method": "default", "early_stop": False}
model = Item2Vec(config | {"logger": logging.getLogger()})
model.fit(DataLoader(TensorDataset(items, neighbours, together), batch_size=32))  #: blame
# Every pair is classified rightly and with confidence, and yet the loss stays high.
confirm(
    lambda: (
        (model(items, neighbours) - together).abs().max() < 0.1
        and model.calc_loss((items, neighbours, together)) / len(items) > 0.45
    )
)
