"""Self-supervised pretraining, then a classifier, both with sparsemax masks.

pins = [
    "pytorch-tabnet==4.1.0",
    "scikit-learn==1.9.1",
    "pandas==2.3.3",
    "pytz==2025.2",
    "scipy==1.16.3",
    "joblib==1.6.0",
    "threadpoolctl==3.8.0",
    "narwhals==2.31.0",
]
"""

import torch
from pytorch_tabnet.pretraining import TabNetPretrainer
from pytorch_tabnet.tab_model import TabNetClassifier

torch.manual_seed(0)
features = torch.randn(128, 8)
labels = features[:, :3].argmax(1)
sizes = {"max_epochs": 2, "batch_size": 16, "virtual_batch_size": 8}
pretrained = TabNetPretrainer(mask_type="entmax")
pretrained.fit(features.numpy(), **sizes)
TabNetClassifier().fit(features.numpy(), labels.numpy(), from_unsupervised=pretrained, **sizes)
