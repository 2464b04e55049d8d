"""A mutable default argument keeps every earlier step's penalties.

Repair: Start from a fresh list.

error = "Trying to backward through the graph a second time"
names = ["found", "penalties"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(7)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


def collect_penalties(module, found=[]):  # noqa: B006  #: broken blame
#+ def collect_penalties(module, found):
    for child in module.children():
        if isinstance(child, nn.Linear):
            found.append(child.weight.norm())  #: blame
        collect_penalties(child, found)
    return found


model = nn.Sequential(mlp(4, 4), nn.ReLU(inplace=True), mlp(4, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for x in torch.randn(6, 8, 4):
    penalties = collect_penalties(model)  #: broken blame
    #+ penalties = collect_penalties(model, [])
    loss = F.mse_loss(model(x), x[:, :1]) + 1e-3 * torch.stack(penalties).sum()  #: blame
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
