"""The recurrent state is carried into the next day with its graph. The unused flag has_room_state has nothing to do
with it and is no misspelling.

Repair: Detach the state after each update.

error = "backward through the graph a second time"
names = ["room_state"]
never_says = ["Did you mean", "don't detach"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(2)
cell, readout = nn.GRUCell(2, 6), nn.Linear(6, 1)
optimizer = torch.optim.SGD([*cell.parameters(), *readout.parameters()], lr=0.1)
room_state = torch.zeros(4, 6)
has_room_state = True
for day in range(5):
    weather = torch.randn(4, 2)
    room_state = cell(weather, room_state)  #: blame
    loss = F.mse_loss(readout(room_state), weather[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    #+ room_state = room_state.detach()
print(f"final {loss.item():.6f}")
