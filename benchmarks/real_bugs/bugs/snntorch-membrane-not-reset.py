"""A neuron with init_hidden=True keeps its membrane potential from one batch to the next.

Advice: Reset the network before each batch (snntorch.utils.reset), or detach its mem.

report = "https://github.com/jeshraghian/snntorch/issues/250"
pins = ["snntorch==0.7.0"]
kinds = ["stale-graph"]
error = "backward through the graph a second time"
fault = ["leaky.py:198", "leaky.py:237"]
"""

import snntorch
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(8, 3), snntorch.Leaky(beta=0.9, init_hidden=True))  #: blame
optimizer = torch.optim.Adam(net.parameters())
for _ in range(10):
    currents, labels = torch.randn(16, 8), torch.randint(3, (16,))
    spikes = sum(net(currents) for _ in range(4))  #: blame
    loss = nn.functional.cross_entropy(spikes, labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
