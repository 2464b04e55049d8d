"""The box term is stored with .item() for logging, and the total is summed from the same dictionary. The box head
never gets a gradient.

Repair: Store the tensor.

names = ["box_loss", "terms", 'terms["box"]', 'heads["box"]']
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(7)
trunk = nn.Sequential(nn.Linear(10, 16), nn.ReLU())
heads = nn.ModuleDict({"label": nn.Linear(16, 3), "box": nn.Linear(16, 4)})
optimizer = torch.optim.Adam([*trunk.parameters(), *heads.parameters()], lr=1e-2)
WEIGHTS = {"label": 1.0, "box": 5.0}


def loss_terms(x):
    features = trunk(x)
    terms = {"label": F.cross_entropy(heads["label"](features), x[:, :3].argmax(1))}
    box_loss = F.smooth_l1_loss(heads["box"](features), x[:, 3:7])
    terms["box"] = box_loss.item()  #: broken blame
    #+ terms["box"] = box_loss
    return terms


for x in torch.randn(12, 16, 10):
    total = sum(WEIGHTS[key] * value for key, value in loss_terms(x).items())
    optimizer.zero_grad()
    total.backward()
    optimizer.step()
print(f"final {total.item():.6f}")
