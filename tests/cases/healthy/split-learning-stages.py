"""The activation is detached at each boundary and its gradient is handed back by hand, so the chain rule is
complete. Each stage is updated only after its own backward pass.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(49)


class Stage:
    def __init__(self, *layers):
        self.net = nn.Sequential(*layers)
        self.optimizer = torch.optim.SGD(self.net.parameters(), lr=0.1)

    def forward(self, message):
        self.received = torch.tensor(message, requires_grad=True)
        self.sent = self.net(self.received)
        return self.sent.detach().numpy().copy()

    def backward(self, message):
        self.optimizer.zero_grad()
        self.sent.backward(torch.from_numpy(message))
        self.optimizer.step()
        return self.received.grad.numpy()


stages = [Stage(nn.Linear(5, 10), nn.Tanh()), Stage(nn.Linear(10, 10), nn.ReLU()), Stage(nn.Linear(10, 2))]
for x in torch.randn(10, 16, 5):
    message = x.numpy()
    for stage in stages:
        message = stage.forward(message)
    logits = torch.tensor(message, requires_grad=True)
    loss = F.cross_entropy(logits, (x[:, 0] > 0).long())
    loss.backward()
    message = logits.grad.numpy()
    for stage in reversed(stages):
        message = stage.backward(message)
print(f"final {loss.item():.6f}")
