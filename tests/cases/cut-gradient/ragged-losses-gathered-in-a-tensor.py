"""The per-sequence losses are turned into Python numbers and gathered in a new tensor, which has no history.

Repair: Keep them as tensors and stack them.

error = "does not require grad and does not have a grad_fn"
names = ["losses", "loss"]
"""

import torch
from torch import nn

torch.manual_seed(42)
reader = nn.RNN(3, 8)
head = nn.Linear(8, 1)
optimizer = torch.optim.SGD([*reader.parameters(), *head.parameters()], lr=0.05)


def batch_loss(sequences):
    losses = []
    for sequence in sequences:
        error = (head(reader(sequence)[0][-1]) - sequence.mean()).square().sum()
        losses.append(error.item())  #: broken blame
    return torch.tensor(losses).mean()  #: broken blame
        #+ losses.append(error)
    #+ return torch.stack(losses).mean()


for step in range(6):
    loss = batch_loss([torch.randn(length, 3) for length in (2, 5, 3)])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
