"""One forward pass is differentiated once for each of the top classes, and the first autograd.grad call frees the
graph that the others need.

Repair: Pass retain_graph=True; no weight changes between the calls.

error = "Trying to backward through the graph a second time"
names = ["scores", "net(image)"]
remedy = "RetainGraph"
says = ["retain_graph=True is right"]
never_says = ["cache"]
"""

import torch
from torch import nn

torch.manual_seed(1)


def saliency_maps(net, image, top=3):
    image = image.clone().requires_grad_()
    scores = net(image)[0]
    maps = {}
    for index in scores.topk(top).indices.tolist():
        (gradient,) = torch.autograd.grad(scores[index], image)  #: broken blame
        #+ (gradient,) = torch.autograd.grad(scores[index], image, retain_graph=True)
        maps[index] = gradient.abs().amax(dim=1)
    return maps


net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 6 * 6, 5)).eval()
maps = saliency_maps(net, torch.rand(1, 3, 8, 8))
strength = torch.stack(list(maps.values())).mean()
print(f"final {strength.item():.6f}")
