"""Gaussian splatting's adaptive density control. Parameters are cloned, pruned and reset by making new Parameters
and moving the Adam state to them. This happens after the step, when no graph is pending.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

start = {"xy": torch.rand(10, 2), "scale": torch.full((10, 1), -2.0), "opacity": torch.zeros(10, 1)}
splats = {name: nn.Parameter(value) for name, value in start.items()}
optimizer = torch.optim.Adam([{"params": [p], "name": name} for name, p in splats.items()], lr=0.02, eps=1e-15)
pixels = torch.cartesian_prod(torch.linspace(0, 1, 10), torch.linspace(0, 1, 10))
image = ((pixels - 0.5).norm(dim=1) < 0.3).float()


def rebuild(keep, clone):
    for group in optimizer.param_groups:
        old = group["params"][0]
        state = optimizer.state.pop(old)
        for key in ("exp_avg", "exp_avg_sq"):
            state[key] = torch.cat([state[key][keep], torch.zeros_like(old[clone])])
        group["params"][0] = splats[group["name"]] = nn.Parameter(torch.cat([old[keep], old[clone]]))
        optimizer.state[group["params"][0]] = state


pull = torch.zeros(10)
for iteration in range(1, 91):
    screen = torch.zeros_like(splats["xy"], requires_grad=True) + 0
    screen.retain_grad()
    distance = (pixels[None] - (splats["xy"] + screen)[:, None]).pow(2).sum(2)
    alpha = splats["opacity"].sigmoid() * torch.exp(-0.5 * distance / splats["scale"].exp() ** 2)
    loss = F.l1_loss(1 - (1 - alpha).prod(0), image)
    loss.backward()
    with torch.no_grad():
        pull += screen.grad.norm(dim=1)
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)
        if iteration % 20 == 0:
            rebuild(splats["opacity"].sigmoid()[:, 0] > 0.35, pull > pull.quantile(0.7))
            pull = torch.zeros(len(splats["xy"]))

print(f"final {loss.item():.6f}")
