"""A hand-written update reads .grad and never clears it, so each update applies all earlier gradients again.

Repair: Clear each .grad after its update.
"""

import torch

torch.manual_seed(42)
hours = torch.linspace(0, 1, 30)
readings = 3 * hours - 1 + 0.1 * torch.randn(30)
slope = torch.zeros((), requires_grad=True)
offset = torch.zeros((), requires_grad=True)

for iteration in range(20):
    loss = (slope * hours + offset - readings).pow(2).mean()
    loss.backward()  #: blame
    with torch.no_grad():
        for coefficient in (slope, offset):
            coefficient -= 0.1 * coefficient.grad  #: blame
            #+ coefficient.grad = None
print(f"final {loss.item():.6f}")
