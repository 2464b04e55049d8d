"""The clamp makes a new tensor after each update, and the optimizer keeps the first.

Repair: Clamp in place, under `torch.no_grad()`.

severity = "warning"
says = ["replaced after the optimizer was built"]
"""

import torch

torch.manual_seed(0)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


w = torch.randn(4, requires_grad=True)
opt = torch.optim.SGD([w], 0.1)
for step in range(5):
    update(opt, (w * w).sum())
    w = w.detach().clamp(-1, 1).requires_grad_()  #: broken blame
    #+ with torch.no_grad():
        #+ w.clamp_(-1, 1)

print(f"final {w.norm().item():.6f}")
