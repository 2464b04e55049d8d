"""The state is detached only during a warm-up.

Repair: Detach it in every step.

error = "Trying to backward through the graph a second time"
names = ["state"]
says = ["skipped"]
"""

import torch
from torch import nn

LATE = 100
torch.manual_seed(0)
cell, head = nn.RNNCell(4, 8), nn.Linear(8, 1)
opt = torch.optim.SGD([*cell.parameters(), *head.parameters()], lr=0.01)
state = torch.zeros(3, 8)
for step in range(LATE + 10):
    frame = torch.randn(3, 4)
    state = cell(frame, state)  #: blame
    loss = (head(state) - frame[:, :1]).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step < LATE:  #: broken
        state = state.detach()  #: broken
    #+ state = state.detach()
print(f"final {loss.item():.6f}")
