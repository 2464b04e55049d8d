"""For over 1,000 steps. Model.fit with several batches to a step, and clipping.

pins = [
    "poutyne==1.19.0",
    "scikit-learn==1.9.1",
    "scipy==1.16.3",
    "joblib==1.6.0",
    "threadpoolctl==3.8.0",
    "narwhals==2.31.0",
]
"""

import poutyne
import torch
from torch import nn

torch.manual_seed(0)
features = torch.randn(128, 8)
labels = features[:, :3].argmax(1)
model = poutyne.Model(
    net := nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3)),
    "adam",
    "cross_entropy",
    batch_metrics=["accuracy"],
)
clipping = poutyne.ClipNorm(list(net.parameters()), 1.0)
model.fit(features, labels, batch_size=8, epochs=130, batches_per_step=2, callbacks=[clipping], verbose=False)
