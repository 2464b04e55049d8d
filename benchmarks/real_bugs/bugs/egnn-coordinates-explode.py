"""Each layer moves a point by an unnormalised sum over all other points, weighted by a function of their distance.
From the default weights the coordinates grow with every layer, and four layers overflow the first loss.

Advice: Start the last layer of each `coors_mlp` at zero, or bound the coordinates' update. A lower learning rate
doesn't help.

report = "https://github.com/lucidrains/egnn-pytorch/issues/9"
pins = ["egnn-pytorch==0.0.17", "einops==0.8.1"]
kinds = ["non-finite", "blow-up"]
fault = ["egnn_pytorch.py:72", "egnn_pytorch.py:90"]
"""

import torch

from harness import confirm, stand_in

stand_in("torch_geometric")
import torch_geometric.nn
import torch_geometric.typing

# The sparse layer isn't used, but its definition needs real classes.
torch_geometric.nn.MessagePassing = torch.nn.Module
vars(torch_geometric.typing).update(dict.fromkeys(["Adj", "Size", "OptTensor", "Tensor"], torch.Tensor))
from egnn_pytorch import EGNN

torch.manual_seed(0)
layers = torch.nn.ModuleList(EGNN(dim=4) for _ in range(4))
optimizer = torch.optim.Adam(layers.parameters())
atoms, clean = torch.randn(1, 40, 4), torch.randn(1, 40, 3)
for _ in range(30):
    features, points = atoms, clean + 0.1 * torch.randn_like(clean)
    for layer in layers:
        features, points = layer(features, points)  #: blame
    loss = torch.nn.functional.mse_loss(points, clean)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(loss.isnan)
