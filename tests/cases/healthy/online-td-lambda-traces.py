"""TD(lambda) as in TD-Gammon. Backward is called on the value, not a loss; the gradient feeds decaying eligibility
traces on purpose, and the TD error is a plain number because the method is a semi-gradient.
"""

import random

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(4)
random.seed(4)

value = nn.Sequential(nn.Linear(7, 10), nn.Sigmoid(), nn.Linear(10, 1), nn.Sigmoid())
board = torch.eye(7)

for episode in range(12):
    traces = [torch.zeros_like(p) for p in value.parameters()]
    position = 3
    while 0 < position < 6:
        estimate = value(board[position])
        position += random.choice((-1, 1))
        following = float(position == 6) if position in (0, 6) else value(board[position]).item()
        value.zero_grad()
        estimate.backward()
        td_error = following - estimate.item()
        for p, trace in zip(value.parameters(), traces):
            trace.mul_(0.7).add_(p.grad)
            p.data += 0.3 * td_error * trace

loss = F.mse_loss(value(board[1:6]).squeeze(1), torch.arange(1, 6) / 6)
print(f"final {loss.item():.6f}")
