"""The library subtracts its sparsity term from the user's loss in place, and that loss ends in a square root, which
saves its result.

Advice: In abstract_model.py line 473, replace `loss -= ...` with `loss = loss - ...`; from outside, return a clone of
the root.

report = "https://github.com/dreamquark-ai/tabnet/issues/312"
pins = ["pytorch-tabnet==3.1.1", "scikit-learn==1.9.1", "scipy==1.16.3", "joblib==1.6.0", "threadpoolctl==3.8.0",
    "narwhals==2.31.0", "pandas==2.3.3", "pytz==2025.2"]
kinds = ["inplace-write"]
error = "modified by an inplace operation"
fault = ["abstract_model.py:473"]
"""

import numpy as np
import torch
from pytorch_tabnet.tab_model import TabNetRegressor


def root_mean_square(predicted, wanted):
    return torch.sqrt(torch.nn.functional.mse_loss(predicted, wanted) + 1e-6)


rows = np.random.default_rng(0).normal(size=(128, 6)).astype("float32")
prices = rows[:, :2].sum(1, keepdims=True)
model = TabNetRegressor(n_d=4, n_a=4, n_steps=2, verbose=0)
model.fit(rows, prices, loss_fn=root_mean_square, max_epochs=2, batch_size=32, virtual_batch_size=16)  #: blame
