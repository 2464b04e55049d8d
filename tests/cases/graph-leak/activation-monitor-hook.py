"""A forward hook records each activation's norm as a tensor with a graph. That branch is never back-propagated, so
each reading keeps its activation alive.

Repair: Record the norm of the detached output.

names = ["self.readings", "readings", "monitor.readings"]
"""

import torch
import torch.nn.functional as F
from monitoring_broken import Monitor  #: broken
#+ from monitoring_fixed import Monitor
from torch import nn

torch.manual_seed(46)
model = nn.Sequential(nn.Conv1d(2, 16, 3), nn.GELU(), nn.Conv1d(16, 2, 3))
monitor = Monitor(model[1])
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for signal in torch.randn(30, 8, 2, 40):
    loss = F.mse_loss(model(signal), signal[..., 2:-2])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")


#== monitoring_broken.py -> monitoring_fixed.py



class Monitor:
    def __init__(self, layer):
        self.readings = []
        layer.register_forward_hook(self.record)

    def record(self, layer, inputs, output):
        self.readings.append(output.norm())  #: broken blame
        #+ self.readings.append(output.detach().norm())
