"""Training with a branch that is never taken, and a write through NumPy, which a watch finds by tracing lines."""

import sys

import torch

torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(3):
    x = torch.randn(8, 4)
    array = x.numpy()
    output = model(x).exp()  # stop here
    if step > 5:
        print("never")
    if step == 2 and "write" in sys.argv:
        output += 1  # fault: write
    loss = torch.nn.functional.relu(output).mean()
    loss.backward()
    array[0] = 0
    optimizer.step()
    optimizer.zero_grad()
print("weights", model.weight.tolist())
