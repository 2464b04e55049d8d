"""Soft-DTW. The dynamic programme runs in NumPy inside a custom Function, with infinite borders that never reach
the result, and the hand-written backward is the exact gradient.
"""

import numpy as np
import torch
import torch.nn as nn

torch.manual_seed(4)


class SoftDTW(torch.autograd.Function):
    @staticmethod
    def forward(ctx, D, gamma):
        cost = D.detach().numpy().astype(np.float64)
        n, m = cost.shape
        R = np.full((n + 2, m + 2), np.inf)
        R[0, 0] = 0
        for i in range(1, n + 1):
            for j in range(1, m + 1):
                options = -np.array([R[i - 1, j - 1], R[i - 1, j], R[i, j - 1]]) / gamma
                R[i, j] = cost[i - 1, j - 1] - gamma * np.logaddexp.reduce(options)
        ctx.gamma = gamma
        ctx.save_for_backward(D, torch.from_numpy(R))
        return D.new_tensor(R[n, m])

    @staticmethod
    def backward(ctx, grad_output):
        D, R = ctx.saved_tensors
        n, m = D.shape
        cost, R, E = np.pad(D.detach().numpy(), 1), R.numpy().copy(), np.zeros((n + 2, m + 2))
        R[:, -1] = R[-1, :] = -np.inf
        R[-1, -1], E[-1, -1] = R[n, m], 1
        for i in range(n, 0, -1):
            for j in range(m, 0, -1):
                for cell in ((i + 1, j), (i, j + 1), (i + 1, j + 1)):
                    E[i, j] += E[cell] * np.exp((R[cell] - R[i, j] - cost[cell]) / ctx.gamma)
        return grad_output * torch.from_numpy(E[1:-1, 1:-1]).to(D.dtype), None


forecaster = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 6))
optimizer = torch.optim.Adam(forecaster.parameters(), lr=1e-2)
for step in range(40):
    series = torch.sin(0.6 * torch.arange(12) + 6 * torch.rand(1))
    loss = SoftDTW.apply((forecaster(series[:6])[:, None] - series[6:]) ** 2, 0.1)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
