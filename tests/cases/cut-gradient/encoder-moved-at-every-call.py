"""A helper moves the encoder to its device at every call, which changes no weight, and runs it under `no_grad`.

Repair: Take the `no_grad` out.

severity = "warning"
names = ["encoder"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
encoder, head = nn.Sequential(nn.Linear(4, 8), nn.Tanh()), nn.Linear(8, 1)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.05)


def encode(batch):
    encoder.to(batch.device)
    with torch.no_grad():  #: broken blame
        return encoder(batch)  #: broken
    #+ return encoder(batch)


for step in range(8):
    batch = torch.randn(16, 4)
    loss = F.mse_loss(head(encode(batch)), batch[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
