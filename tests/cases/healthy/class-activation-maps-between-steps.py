"""The explanation's backward pass is cleared before training resumes, and the hook keeps only the latest map.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(28)
model = nn.Sequential(nn.Conv2d(1, 3, 3), nn.ReLU(), nn.Flatten(), nn.Linear(27, 2))
opt, latest = torch.optim.SGD(model.parameters(), lr=0.1), {}
model[1].register_forward_hook(lambda module, args, out: latest.update(map=out))


def explain(image):
    score = model(image).max()
    latest["map"].retain_grad()
    score.backward(retain_graph=True)
    return (latest["map"].grad.mean((2, 3), keepdim=True) * latest["map"]).sum(1).relu().detach().numpy()


maps = []
for step, x in enumerate(torch.randn(20, 6, 1, 5, 5)):
    loss = F.cross_entropy(model(x), (x.mean((1, 2, 3)) > 0).long())
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 4 == 0:
        maps.append(explain(x[:1]))

print(f"final {loss.item():.6f}")
