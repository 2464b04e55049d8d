"""A trainer for a trunk, an embedder and a loss with weights of its own, with mining.

pins = [
    "pytorch-metric-learning==2.7.0",
    "scikit-learn==1.9.1",
    "scipy==1.16.3",
    "joblib==1.6.0",
    "threadpoolctl==3.8.0",
    "narwhals==2.31.0",
]
"""

import torch
from pytorch_metric_learning import losses, miners, trainers
from torch import nn

torch.manual_seed(0)
features = torch.randn(128, 8)
labels = features[:, :3].argmax(1)
models, criterion = (
    {
        "trunk": nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3)),
        "embedder": nn.Linear(3, 4),
    },
    losses.ArcFaceLoss(3, 4),
)
parts = models | {"metric_loss": criterion}
trainers.MetricLossOnly(
    models,
    {f"{name}_optimizer": torch.optim.Adam(part.parameters()) for name, part in parts.items()},
    batch_size=16,
    loss_funcs={"metric_loss": criterion},
    mining_funcs={"tuple_miner": miners.MultiSimilarityMiner()},
    dataset=torch.utils.data.TensorDataset(features, labels),
    dataloader_num_workers=0,
).train(num_epochs=3)
