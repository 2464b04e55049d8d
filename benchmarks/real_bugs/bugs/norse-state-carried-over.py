"""The neurons' state is passed from one batch to the next with its graph.

Advice: After optimizer.step(), detach each of its tensors: state = type(state)(*(part.detach() for part in state)).

report = "https://github.com/norse/norse/issues/163"
pins = ["norse==0.0.3"]
kinds = ["stale-graph"]
error = "modified by an inplace operation"
"""

import torch
from torch import nn

from harness import stand_in

stand_in("norse.benchmark", "norse.task")
from norse.torch.module.lsnn import LSNNCell

torch.manual_seed(0)
cell, readout = LSNNCell(12, 16), nn.Linear(16, 3)
optimizer = torch.optim.Adam([*cell.parameters(), *readout.parameters()])
state = cell.initial_state(4, "cpu")
for _ in range(10):
    currents, labels = torch.rand(20, 4, 12), torch.randint(3, (4,))
    count = 0
    for current in currents:
        spikes, state = cell(current, state)  #: blame
        count = count + spikes
    loss = nn.functional.cross_entropy(readout(count), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
