"""Illegal moves get a log-probability of -inf, and the cross-entropy multiplies it by a visit share of zero. This
first happens when positions with occupied cells enter the curriculum.

Repair: Mask with a large finite value.

names = ["log_policy", "policy_loss", "visits"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

CELLS = 9


class PolicyValue(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(CELLS, 24), nn.ReLU())
        self.moves = nn.Linear(24, CELLS)
        self.value = nn.Linear(24, 1)

    def forward(self, board):
        hidden = self.trunk(board)
        logits = self.moves(hidden).masked_fill(board != 0, float("-inf"))  #: broken blame
        #+ logits = self.moves(hidden).masked_fill(board != 0, -1e9)
        return logits.log_softmax(1), self.value(hidden).tanh().squeeze(1)


def positions(count, plies):
    board = torch.zeros(count, CELLS)
    for row in board:
        for ply, cell in enumerate(torch.randperm(CELLS)[:plies]):
            row[cell] = 1 - 2 * (ply % 2)
    visits = torch.rand(count, CELLS) * (board == 0)
    return board, visits / visits.sum(1, keepdim=True), board[:, 4]


torch.manual_seed(34)
net = PolicyValue()
optimizer = torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9)
for step in range(12):
    board, visits, outcome = positions(8, plies=step // 4)
    log_policy, value = net(board)
    policy_loss = -(visits * log_policy).sum(1).mean()  #: blame
    loss = policy_loss + F.mse_loss(value, outcome)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
