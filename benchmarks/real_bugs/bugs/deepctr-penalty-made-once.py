"""The weight penalty is computed once, as the model is built, and its graph is retained for every step.

Advice: The library must compute the penalty in each step; from outside, use a later release.

report = "https://github.com/shenweichen/DeepCTR-Torch/pull/91"
pins = ["deepctr-torch==0.2.1"]
kinds = ["stale-graph"]
error = "has been modified inplace"
fault = ["basemodel.py:365", "basemodel.py:360", "basemodel.py:362", "basemodel.py:363", "basemodel.py:364"]
"""

import numpy as np

from harness import stand_in

# On import, the library would ask the network for its newest version.
stand_in("requests", "sklearn", "deepctr_torch.utils")
from deepctr_torch.inputs import DenseFeat, SparseFeat
from deepctr_torch.models import DeepFM

columns = [SparseFeat("shop", 5), SparseFeat("item", 7), DenseFeat("price", 1)]
table = {"shop": np.arange(64) % 5, "item": np.arange(64) % 7, "price": np.linspace(0, 1, 64)}
model = DeepFM(columns, columns, dnn_hidden_units=(8,))  #: blame
model.compile("adam", "binary_crossentropy")
model.fit(table, np.arange(64) % 2, batch_size=8, verbose=0)  #: blame
