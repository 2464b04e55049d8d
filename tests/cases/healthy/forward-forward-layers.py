"""Hinton's Forward-Forward algorithm. Every layer has its own loss and optimizer and passes on detached
activations, because no gradient is meant to cross layers.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(3)


class Layer(nn.Linear):
    def __init__(self, n_in, n_out):
        super().__init__(n_in, n_out)
        self.opt = torch.optim.Adam(self.parameters(), lr=0.03)

    def forward(self, x):
        return torch.relu(super().forward(x / (x.norm(2, 1, keepdim=True) + 1e-4)))

    def learn(self, pos, neg):
        h_pos, h_neg = self(pos), self(neg)
        margin = torch.cat([2 - h_pos.pow(2).mean(1), h_neg.pow(2).mean(1) - 2])
        local = F.softplus(margin).mean()
        self.opt.zero_grad()
        local.backward()
        self.opt.step()
        return h_pos.detach(), h_neg.detach(), local


def overlay(x, y):
    marked = x.clone()
    marked[:, :3] *= 0.0
    marked[range(len(x)), y] = x.max()
    return marked


layers = [Layer(9, 16), Layer(16, 16), Layer(16, 8)]
for step in range(40):
    x = torch.randn(32, 9)
    y = x[:, 3:6].argmax(1)
    pos, neg = overlay(x, y), overlay(x, (y + torch.randint(1, 3, (32,))) % 3)
    for layer in layers:
        pos, neg, loss = layer.learn(pos, neg)

print(f"final {loss.item():.6f}")
