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
        self.optimizer.step()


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
