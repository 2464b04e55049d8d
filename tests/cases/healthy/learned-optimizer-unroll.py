"""Learning to learn by gradient descent. Each inner loss is differentiated with its graph retained and again as
part of the unrolled sum. Gradients fed to the LSTM are constants as in the paper, and all state is detached at each
truncation.
"""

import torch
import torch.nn as nn

torch.manual_seed(2)

cell, readout = nn.LSTMCell(1, 8), nn.Linear(8, 1)
meta_opt = torch.optim.Adam([*cell.parameters(), *readout.parameters()], lr=1e-2)


def detach_var(v):
    return v.detach().requires_grad_()


for problem in range(6):
    W, y = torch.randn(5, 5), torch.randn(5, 1)
    theta = torch.zeros(5, 1, requires_grad=True)
    state, unrolled = (torch.zeros(5, 8), torch.zeros(5, 8)), []
    for iteration in range(1, 16):
        inner = (W @ theta - y).pow(2).mean()
        (gradient,) = torch.autograd.grad(inner, theta, retain_graph=True)
        unrolled.append(inner)
        state = cell(gradient, state)
        theta = theta + 0.1 * readout(state[0])
        if iteration % 5 == 0:
            loss = sum(unrolled[1:]) + (W @ theta - y).pow(2).mean()
            meta_opt.zero_grad()
            loss.backward()
            meta_opt.step()
            theta, state, unrolled = detach_var(theta), tuple(map(detach_var, state)), []

print(f"final {loss.item():.6f}")
