"""A Trial with weight decay and clipping as callbacks.

The clipping callback keeps its weights in an iterator, which the first step empties, so bad-clip is a true finding.

pins = ["torchbearer==0.5.5"]
also = ["bad-clip"]
"""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchbearer import Trial, callbacks

torch.manual_seed(0)
features = torch.randn(128, 8)
labels = features[:, :3].argmax(1)
batches = DataLoader(TensorDataset(features, labels), batch_size=16)
net = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3))
extras = [callbacks.L2WeightDecay(), callbacks.GradientNormClipping(1.0)]
trial = Trial(net, torch.optim.Adam(net.parameters()), nn.CrossEntropyLoss(), ["loss", "acc"], extras, verbose=0)
trial.with_generators(batches, batches).run(4)
