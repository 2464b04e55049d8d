"""SAM's second forward pass is thrown away, so the second backward pass runs on the first loss, whose weights
first_step has changed.

Advice: Assign the second criterion(...) call to loss. Neither backward call then needs retain_graph.

report = "https://github.com/kozistr/pytorch_optimizer/issues/64"
pins = ["pytorch-optimizer==2.11.1"]
kinds = ["stale-graph", "early-step"]
error = "modified by an inplace operation"
"""

import torch
from pytorch_optimizer import SAM
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3))
criterion = nn.CrossEntropyLoss()
optimizer = SAM(model.parameters(), torch.optim.SGD, lr=0.1, momentum=0.9)
for _ in range(10):
    features = torch.randn(16, 8)
    labels = features[:, :3].argmax(1)
    loss = criterion(model(features), labels)
    loss.backward(retain_graph=True)
    optimizer.first_step(zero_grad=True)  #: blame
    criterion(model(features), labels)  #: blame
    loss.backward(retain_graph=True)  #: blame
    optimizer.second_step(zero_grad=True)
