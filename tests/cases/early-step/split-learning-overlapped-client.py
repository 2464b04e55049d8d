"""The client runs the next batch's forward pass before it applies the previous batch's gradient, so its update
lands between that forward pass and its backward pass.

Repair: Apply the returned gradient before sending the next batch.

error = "modified by an inplace operation"
names = ["self.net", "net.2.weight", "client", "self.optimizer"]
"""

import torch

from parties import Client, Server

torch.manual_seed(13)
client, server = Client(), Server()
records = torch.randn(96, 6)
outcomes = (records[:, 0] * records[:, 1] > 0).long()

reply = None
for x, y in zip(records.split(16), outcomes.split(16)):
    message = client.send(x)  #: broken
    if reply is not None:
        client.receive(reply)  #: blame
    #+ message = client.send(x)
    reply, loss = server.process(message, y)
client.receive(reply)

print(f"final {loss:.6f}")


#== parties.py
from collections import deque

import torch
import torch.nn as nn
import torch.nn.functional as F


class Client:
    def __init__(self):
        self.net = nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 8))
        self.optimizer = torch.optim.SGD(self.net.parameters(), lr=0.1)
        self.in_flight = deque()

    def send(self, x):
        activation = self.net(x)
        self.in_flight.append(activation)
        return activation.detach().clone()

    def receive(self, gradient):
        self.optimizer.zero_grad()
        self.in_flight.popleft().backward(gradient)
        self.optimizer.step()  #: blame


class Server:
    def __init__(self):
        self.net = nn.Sequential(nn.Tanh(), nn.Linear(8, 2))
        self.optimizer = torch.optim.SGD(self.net.parameters(), lr=0.1)

    def process(self, message, labels):
        message.requires_grad_()
        loss = F.cross_entropy(self.net(message), labels)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return message.grad, loss.item()
