"""The generated weights are assigned to the layer's .data, which takes their values and not their history. The
hypernetwork never gets a gradient.

Repair: Use the generated weights in a functional call.

names = ["generated", "self.hyper", "hyper", "self.layer.weight"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(25)


class Conditioned(nn.Module):
    def __init__(self):
        super().__init__()
        self.hyper = nn.Embedding(3, 8 * 4)
        self.layer = nn.Linear(4, 8, bias=False)  #: broken
        self.head = nn.Linear(8, 1)

    def forward(self, x, task):
        generated = self.hyper(task).view(8, 4)
        self.layer.weight.data = generated  #: broken blame
        return self.head(self.layer(x).tanh())  #: broken
        #+ return self.head(F.linear(x, generated).tanh())


model = Conditioned()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for step in range(15):
    task, x = torch.tensor(step % 3), torch.randn(16, 4)
    loss = F.mse_loss(model(x, task).squeeze(1), x[:, task])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
