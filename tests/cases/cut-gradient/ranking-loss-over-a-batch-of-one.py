"""The loss compares each sample with the others in its batch. With one sample, it is the score minus itself.

Repair: Use a larger batch.

says = ["other paths pass back cancel"]
"""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Linear(4, 1, bias=False)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(30):
    scores = model(torch.randn(1, 4)).flatten()  #: broken
    #+ scores = model(torch.randn(8, 4)).flatten()
    loss = (scores.logsumexp(0) - scores).mean()  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
