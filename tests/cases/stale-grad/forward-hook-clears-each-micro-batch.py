r"""A hook clears the gradients before each forward pass, so an update applies only the last of four micro-batches.

Repair: Clear after the update. The call of the model is not what is misplaced.

never_says = ['move `model\(']
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(6, 3)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


def before_forward(module, inputs):
    optimizer.zero_grad()  #: broken blame
    #+ pass


model.register_forward_pre_hook(before_forward)
for batch in torch.randn(12, 4, 8, 6):
    for x in batch:
        loss = F.cross_entropy(model(x), x[:, :3].argmax(1)) / 4
        loss.backward()
    optimizer.step()
    #+ optimizer.zero_grad()

print(f"final {loss.item():.6f}")
