"""Truncated backpropagation through time, with surrogate gradients.

The loop adds each loss to its average with the graph attached, so a leak is a true finding.

pins = ["snntorch==0.7.0"]
also = ["graph-leak"]
"""

import snntorch
import torch
from snntorch import backprop, functional
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
features = torch.randn(128, 8)
labels = features[:, :3].argmax(1)
batches = DataLoader(TensorDataset(features, labels), batch_size=16)
net = nn.Sequential(nn.Linear(8, 3), snntorch.Leaky(beta=0.9, init_hidden=True, output=True))
optimizer = torch.optim.Adam(net.parameters())
backprop.TBPTT(net, batches, optimizer, functional.ce_rate_loss(), num_steps=8, time_var=False, K=4)
