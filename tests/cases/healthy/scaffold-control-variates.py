"""SCAFFOLD. One worker model is reloaded for each client, control variates are added to .grad before each local
step, and the server model changes only by averaging, so it never has gradients.
"""

import copy
import random

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(4)
random.seed(4)

server = nn.Sequential(nn.Linear(5, 10), nn.ReLU(), nn.Linear(10, 2))
worker = copy.deepcopy(server)
shards = [torch.randn(24, 5) + shift for shift in (-1.0, -0.3, 0.3, 1.0)]
c_global = [torch.zeros_like(p) for p in server.parameters()]
c_local = [copy.deepcopy(c_global) for _ in shards]
LR, K = 0.1, 3

for communication in range(12):
    reports = []
    for client in random.sample(range(4), 2):
        worker.load_state_dict(server.state_dict())
        optimizer = torch.optim.SGD(worker.parameters(), lr=LR)
        for x in shards[client].chunk(K):
            loss = F.cross_entropy(worker(x), (x[:, 0] > x[:, 1]).long())
            optimizer.zero_grad()
            loss.backward()
            for p, c, c_i in zip(worker.parameters(), c_global, c_local[client]):
                p.grad.data += c - c_i
            optimizer.step()
        y_delta = [w.data - s.data for w, s in zip(worker.parameters(), server.parameters())]
        reports.append((client, y_delta, [-c - d / (K * LR) for c, d in zip(c_global, y_delta)]))
    for client, y_delta, c_delta in reports:
        for i, p in enumerate(server.parameters()):
            p.data += y_delta[i] / len(reports)
            c_global[i] += c_delta[i] / len(shards)
            c_local[client][i] += c_delta[i]

print(f"final {loss.item():.6f}")
