"""The clamp is meant to change the weight, which a new tensor under the local name would not.

Repair: Clamp without recording.

error = "a leaf"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Layer(nn.Linear):
    def forward(self, x):
        w = self.weight
        w.clamp_(-0.6, 0.6)  #: broken blame
        #+ w.data.clamp_(-0.6, 0.6)
        return F.linear(x, w, self.bias)


model = Layer(4, 2)
opt = torch.optim.SGD(model.parameters(), lr=0.2)
for x in torch.randn(12, 8, 4):
    loss = F.mse_loss(model(x), x[:, :2] * 2 - 3 * x[:, 2:] * x[0, 0].sign())
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
