"""The hidden state is passed from one batch to the next with its graph.

Advice: Add state = state.detach() after optimizer.step(). retain_graph=True only changes the error.

report = "https://github.com/mlech26l/ncps/issues/62"
pins = ["ncps==0.0.7"]
kinds = ["stale-graph"]
error = "backward through the graph a second time"
"""

import torch
from ncps.torch import CfC
from ncps.wirings import AutoNCP

torch.manual_seed(0)
model = CfC(2, AutoNCP(12, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
time = torch.linspace(0, 12, 80).view(1, -1, 1)
inputs, targets = torch.cat([time.sin(), time.cos()], -1), (2 * time).sin()
state = None
for window, target in zip(inputs.split(8, 1), targets.split(8, 1), strict=True):
    prediction, state = model(window, state)  #: blame
    loss = torch.nn.functional.mse_loss(prediction, target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
