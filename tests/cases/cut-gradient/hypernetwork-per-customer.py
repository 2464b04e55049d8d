"""The hypernetwork's output is put into the head through .data, so the head's weight is a leaf and neither the
hypernetwork nor the customer embedding ever gets a gradient.

Repair: Apply the generated weight with F.linear.

names = ["generated", "self.head.weight", "self.hyper", "head.weight", "hyper"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

CUSTOMERS, WIDTH = 4, 8


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, WIDTH), nn.Tanh())
        self.customer = nn.Embedding(CUSTOMERS, 3)
        self.hyper = nn.Sequential(nn.Linear(3, 12), nn.ReLU(), nn.Linear(12, WIDTH))
        self.head = nn.Linear(WIDTH, 1)  #: broken
        #+ self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, usage, customer):
        generated = self.hyper(self.customer(customer)).view(1, WIDTH)
        self.head.weight.data = generated  #: broken blame
        return self.head(self.body(usage))  #: broken
        #+ return F.linear(self.body(usage), generated, self.bias)


torch.manual_seed(32)
habits = torch.randn(CUSTOMERS, 6, 1) / 2
model = Forecaster()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

for epoch in range(4):
    for customer in torch.randperm(CUSTOMERS):
        usage = torch.randn(20, 6)
        loss = F.mse_loss(model(usage, customer), usage @ habits[customer])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

print(f"final {loss.item():.6f}")
