"""A list of losses goes through a converter that copies their values. Its other caller gives it plain numbers.

Repair: Stack the losses at this call.

error = "does not require grad"
advises = ["torch.stack"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def convert(data):
    return torch.as_tensor(data)


model = nn.Linear(2, 3)
opt = torch.optim.SGD(model.parameters(), 0.05)
for step in range(4):
    heat = model(convert([[0.5, 1.0], [1.0, 0.25]]))
    costs = [(heat[:, kiln] - kiln).square().mean() for kiln in range(3)]
    loss = convert(costs).mean()  #: broken blame
    #+ loss = torch.stack(costs).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
