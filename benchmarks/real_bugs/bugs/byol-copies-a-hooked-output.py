"""With hidden_layer=-1 a hook leaves the network's output, with its graph, on the encoder that is then deep-copied.

Advice: Name another hidden layer, or have the library clear or detach the stored output before the copy.

report = "https://github.com/lucidrains/byol-pytorch/pull/20"
pins = ["byol-pytorch==0.1.4", "kornia==0.3.1"]
kinds = ["graph-leak", "stale-graph", "cut-gradient"]
error = "support the deepcopy protocol"
fault = ["byol_pytorch.py:112", "byol_pytorch.py:175"]
"""

import torch
from byol_pytorch import BYOL
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Flatten(), nn.Linear(48, 8))
learner = BYOL(net, image_size=4, hidden_layer=-1, projection_hidden_size=8, augment_fn=nn.Dropout())  #: blame
optimizer = torch.optim.Adam(learner.parameters())
for _ in range(10):
    loss = learner(torch.rand(8, 3, 4, 4))  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
