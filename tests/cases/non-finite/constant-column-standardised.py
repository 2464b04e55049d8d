"""One feature is constant, so standardising divides zero by zero before training begins.

Repair: Guard the standard deviation.

names = ["self.std", "table", "features"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(16)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


class Scaler:
    def fit(self, table):
        self.mean, self.std = table.mean(0), table.std(0)
        #+ self.std = self.std.clamp_min(1e-6)
        return self

    def transform(self, table):
        return (table - self.mean) / self.std  #: blame


table = torch.cat([torch.randn(64, 3), torch.ones(64, 1)], 1)
features = Scaler().fit(table).transform(table)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(features, table[:, :1]), batch_size=16)
model = mlp(4, 1)
opt = torch.optim.Adam(model.parameters())
for epoch in range(3):
    for x, y in loader:
        loss = F.mse_loss(model(x), y)
        opt.zero_grad()
        loss.backward()
        opt.step()

print(f"final {loss.item():.6f}")
