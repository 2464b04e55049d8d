"""The gradients are cleared once per optimizer step, but L-BFGS calls the closure many times in a step, so each call
adds to the gradients of those before.

Advice: The library must call zero_grad inside the closure; from outside, override train_step_single to do so, or use
a later release.

report = "https://github.com/skorch-dev/skorch/issues/636"
pins = [
    "skorch==0.8.0",
    "setuptools==69.5.1",
    "tabulate==0.10.0",
    "scikit-learn==1.9.1",
    "scipy==1.16.3",
    "joblib==1.6.0",
    "threadpoolctl==3.8.0",
    "narwhals==2.31.0",
]
kinds = ["stale-grad"]
fault = ["net.py:600", "net.py:659", "net.py:660"]
"""

import torch
from skorch import NeuralNetRegressor

from harness import confirm

torch.manual_seed(0)
features = torch.randn(128, 4)
targets = features @ torch.randn(4, 1) + 0.1 * torch.randn(128, 1)
net = NeuralNetRegressor(
    torch.nn.Linear(4, 1), optimizer=torch.optim.LBFGS, lr=0.1, max_epochs=10, train_split=None, verbose=0
)
net.fit(features, targets)  #: blame
# With cleared gradients the loss falls to the noise, 0.01.
confirm(lambda: not net.history[-1, "train_loss"] < 0.1)
