"""Vertical split learning. Activations cross to the server as bytes and their gradients come back the same way, so
the chain rule is completed by hand. The server steps before the clients' backward, which needs none of its weights.
"""

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


def send(tensor):
    return tensor.detach().numpy().tobytes()


def receive(payload):
    return torch.from_numpy(np.frombuffer(payload, dtype=np.float32).copy()).view(-1, 5)


class Party:
    def __init__(self, *layers):
        self.model = nn.Sequential(*layers)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1, momentum=0.9)

    def apply(self):
        self.optimizer.step()
        self.optimizer.zero_grad()


clients = [Party(nn.Linear(3, 5), nn.Tanh()) for _ in range(2)]
server = Party(nn.Linear(10, 8), nn.ReLU(), nn.Linear(8, 2))
for step in range(60):
    x = torch.randn(16, 6)
    smashed = [client.model(columns) for client, columns in zip(clients, x.chunk(2, dim=1))]
    remote = [receive(send(h)).requires_grad_() for h in smashed]
    loss = F.cross_entropy(server.model(torch.cat(remote, 1)), (x[:, 0] + x[:, 5] > 0).long())
    loss.backward()
    server.apply()
    for client, h, leaf in zip(clients, smashed, remote):
        h.backward(receive(send(leaf.grad)))
        client.apply()

print(f"final {loss.item():.6f}")
