"""A range test that starts at a tiny learning rate, accumulates, and restores the weights.

pins = ["torch-lr-finder==0.2.2"]
"""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from harness import stand_in

stand_in("matplotlib")
from torch_lr_finder import LRFinder

torch.manual_seed(0)
features = torch.randn(128, 8)
labels = features[:, :3].argmax(1)
batches = DataLoader(TensorDataset(features, labels), batch_size=16)
net = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3))
finder = LRFinder(net, torch.optim.Adam(net.parameters(), lr=1e-7), nn.CrossEntropyLoss())
finder.range_test(batches, end_lr=1, num_iter=40, accumulation_steps=2)
finder.reset()
