"""One training, by cuDNN's LSTM, which uses TF32, or with `cell` by a loop in float32."""

import sys

import torch
from torch import nn

lstm, head = nn.LSTM(64, 128).cuda(), nn.Linear(128, 1).cuda()
optimizer = torch.optim.SGD([*lstm.parameters(), *head.parameters()], 0.1)
for _ in range(3):
    inputs = torch.randn(10, 32, 64).cuda()
    if "cell" in sys.argv:
        state = (torch.zeros(32, 128, device="cuda"),) * 2
        for frame in inputs:
            state = torch.lstm_cell(frame, state, *lstm.all_weights[0])
        last = state[0]
    else:
        last = lstm(inputs)[0][-1]
    optimizer.zero_grad()
    (head(last) - 1).square().mean().backward()
    optimizer.step()
