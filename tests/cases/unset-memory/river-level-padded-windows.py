"""The collate function pads into new_empty memory and fills only each series' own length. The convolution reads the
unwritten tail.

Repair: Allocate with new_zeros.

names = ["padded", "series"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


def collate(items):
    lengths = torch.tensor([len(series) for series, _ in items])
    padded = items[0][0].new_empty(len(items), int(lengths.max()), 2)  #: broken blame
    #+ padded = items[0][0].new_zeros(len(items), int(lengths.max()), 2)
    for row, (series, _) in enumerate(items):
        padded[row, :len(series)] = series
    return padded, lengths, torch.stack([level for _, level in items])


class LevelModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(2, 8, 3, padding=1)
        self.out = nn.Linear(8, 1)

    def forward(self, padded, lengths):
        features = torch.tanh(self.conv(padded.transpose(1, 2)))
        valid = torch.arange(padded.size(1)) < lengths[:, None]
        return self.out((features * valid[:, None]).sum(2) / lengths[:, None]).squeeze(1)


torch.manual_seed(39)
storms = [torch.rand(length, 2) for length in torch.randint(5, 14, (24,)).tolist()]
loader = torch.utils.data.DataLoader([(s, s[:, 0].mean()) for s in storms], batch_size=6, collate_fn=collate)
model = LevelModel()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for epoch in range(2):
    for padded, lengths, level in loader:
        loss = F.mse_loss(model(padded, lengths), level)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(f"final {loss.item():.6f}")
