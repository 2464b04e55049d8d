"""Areas in the thousands go into a linear model, for which the usual rate is then far too high.

Repair: Standardise the inputs.

says = ["inputs are not scaled"]
"""

import torch
from torch import nn

torch.manual_seed(0)
area = 1500 + 400 * torch.randn(128, 3)
price = area.mean(1, keepdim=True) / 1000
#+ area = (area - 1500) / 400
model = nn.Linear(3, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.01)
for epoch in range(40):
    opt.zero_grad()
    guess = model(area)  #: blame
    loss = nn.MSELoss()(guess, price)
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
