"""LBFGS evaluates its closure many times in one step, moving the weights and clearing the gradients between
evaluations. Each evaluation builds and uses its own graph.

notes = ["stale-grad"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(15)
x = torch.linspace(-1, 1, 24)[:, None]
model = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))
evaluations = []


def closure():
    model.zero_grad()
    loss = F.mse_loss(model(x), x.abs())
    loss.backward()
    evaluations.append(float(loss.detach()))
    return loss


adam = torch.optim.Adam(model.parameters(), lr=1e-2)
for _ in range(6):
    adam.step(closure)
lbfgs = torch.optim.LBFGS(model.parameters(), max_iter=5, line_search_fn="strong_wolfe")
for _ in range(5):
    lbfgs.step(closure)
    loss = closure()
print(f"final {loss.item():.6f}")
