"""The style targets are computed once through a feature network whose weights still require gradients. The second
evaluation of the LBFGS closure goes back through their freed graph.

Repair: Detach the targets.

error = "Trying to backward through the graph a second time"
names = ["targets", "target"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(25)
layers = nn.ModuleList(nn.Conv2d(c, 6, 3, padding=1) for c in (3, 6)).eval()


def gram_matrices(image):
    grams = []
    for layer in layers:
        image = F.relu(layer(image))
        flat = image.flatten(1)
        grams.append(flat @ flat.T / flat.shape[1])
    return grams


style = torch.rand(3, 10, 10) ** 3
canvas = torch.rand(3, 10, 10, requires_grad=True)
targets = gram_matrices(style)  #: broken blame
#+ targets = [gram.detach() for gram in gram_matrices(style)]
optimizer = torch.optim.LBFGS([canvas], max_iter=4)


def closure():
    optimizer.zero_grad()
    loss = 1e3 * sum(F.mse_loss(gram, target) for gram, target in zip(gram_matrices(canvas), targets))  #: blame
    loss.backward()
    return loss


for _ in range(3):
    loss = optimizer.step(closure)
print(f"final {loss.item():.6f}")
