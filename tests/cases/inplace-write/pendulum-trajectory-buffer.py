"""The simulator reads one element of a preallocated trajectory and writes the next. sin saved a view of the buffer,
and each later write raises that buffer's version.

Repair: Clone the element that is read.

error = "modified by an inplace operation"
names = ["angle"]
"""

import torch

torch.manual_seed(11)


def simulate(gravity, damping, steps=12, dt=0.1):
    angle = torch.zeros(steps)
    angle[0] = 1.0
    speed = torch.zeros(())
    for t in range(steps - 1):
        pull = gravity * torch.sin(angle[t])  #: broken
        #+ pull = gravity * torch.sin(angle[t].clone())
        speed = speed - dt * (pull + damping * speed)
        angle[t + 1] = angle[t] + dt * speed  #: blame
    return angle


measured = simulate(9.8, 0.3) + 0.01 * torch.randn(12)
guess = {"gravity": torch.tensor(7.0, requires_grad=True), "damping": torch.tensor(0.1, requires_grad=True)}
optimizer = torch.optim.Adam(guess.values(), lr=0.1)
for _ in range(10):
    optimizer.zero_grad()
    loss = (simulate(**guess) - measured).square().mean()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
