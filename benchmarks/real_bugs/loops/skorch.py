"""A classifier that ends in softmax, as skorch expects, under SGD with clipping and under L-BFGS.

pins = [
    "skorch==1.4.0",
    "tabulate==0.10.0",
    "scikit-learn==1.9.1",
    "scipy==1.16.3",
    "joblib==1.6.0",
    "threadpoolctl==3.8.0",
    "narwhals==2.31.0",
]
"""

import torch
from skorch import NeuralNetClassifier
from skorch.callbacks import GradientNormClipping
from torch import nn

torch.manual_seed(0)
features = torch.randn(128, 8)
labels = features[:, :3].argmax(1)
for options in {"callbacks": [GradientNormClipping(1.0)]}, {"optimizer": torch.optim.LBFGS, "optimizer__max_iter": 3}:
    net = nn.Sequential(nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3)), nn.Softmax(1))
    NeuralNetClassifier(net, max_epochs=3, batch_size=16, **options).fit(features.numpy(), labels.numpy())
