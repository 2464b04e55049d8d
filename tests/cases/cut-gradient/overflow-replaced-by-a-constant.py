"""One batch of large counts overflows the loss, and a guard puts a constant with no graph in its place.

Repair: Give the model the logarithm of the counts.

error = "does not require grad"
says = ['after an Inf from `exp`']
never_says = ['nothing to learn from']
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Linear(12, 6)
optimizer = torch.optim.Adam(model.parameters())
for level in 5, 400, 8, 6:
    history, future = torch.poisson(torch.full((16, 18), float(level))).split([12, 6], dim=1)
    log_rate = model(history)  #: broken
    #+ log_rate = model(history.log1p())
    loss = (log_rate.exp() - future * log_rate).mean()  #: blame
    if not loss.isfinite():
        loss = torch.tensor(1e9)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
