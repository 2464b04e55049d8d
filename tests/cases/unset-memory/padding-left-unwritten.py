"""The collate function copies sequences of different lengths into torch.empty and leaves the padding unwritten. The
model sums over all positions.

Repair: Use torch.zeros.

names = ["padded"]
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

torch.manual_seed(39)
torch.use_deterministic_algorithms(True)


def collate(sequences):
    lengths = torch.tensor([len(sequence) for sequence in sequences])
    padded = torch.empty(len(sequences), int(lengths.max()), 3)  #: broken blame
    #+ padded = torch.zeros(len(sequences), int(lengths.max()), 3)
    for row, sequence in enumerate(sequences):
        padded[row, :len(sequence)] = sequence
    return padded, lengths


visits = [torch.randn(2 + i % 5, 3) for i in range(24)]
per_visit = nn.Linear(3, 1, bias=False)
optimizer = torch.optim.SGD(per_visit.parameters(), lr=0.05)
for batch, lengths in DataLoader(visits, batch_size=4, collate_fn=collate):
    risk = per_visit(batch).sum((1, 2)) / lengths
    loss = F.mse_loss(risk, batch[:, 0, 0])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
