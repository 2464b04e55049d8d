"""Parameters are replaced inside the optimizer as well; the step right after has no gradient by design.
"""

import torch
from torch import nn

torch.manual_seed(32)
points = nn.Parameter(torch.randn(4, 2))
opt, target = torch.optim.Adam([points], lr=0.05), torch.randn(20, 2)
for it in range(1, 25):
    screen = torch.zeros_like(points, requires_grad=True) + 0
    screen.retain_grad()
    loss = torch.cdist(points + screen, target).min(0).values.mean()
    loss.backward()
    with torch.no_grad():
        if it % 8 == 0:
            extra = points[screen.grad.norm(dim=1).argmax()][None] + 0.1
            state = opt.state.pop(points)
            for key in ("exp_avg", "exp_avg_sq"):
                state[key] = torch.cat([state[key], torch.zeros_like(extra)])
            points = nn.Parameter(torch.cat([points, extra]))
            opt.param_groups[0]["params"][0], opt.state[points] = points, state
        opt.step()
        opt.zero_grad(set_to_none=True)

print(f"final {loss.item():.6f}")
