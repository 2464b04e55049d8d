"""With preserve_rng_state=False the recomputation draws another dropout mask than the forward pass used.

stage = "gradients"
names = ["tower", "tower.0", "tower.2", "tower.3", "tower[0]", "tower[2]", "tower[3]", "tower.0.weight", "tower.0.bias", "tower.3.weight"]
"""
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint  #+


class LateReturn(nn.Module):
    def __init__(self):
        super().__init__()
        self.loan = nn.Linear(7, 18)
        self.tower = nn.Sequential(nn.Linear(18, 36), nn.ELU(), nn.Dropout(0.2), nn.Linear(36, 18))
        self.risk = nn.Linear(18, 1)

    def forward(self, x):
        h = self.loan(x)
        #- h = h + self.tower(h)
        h = h + checkpoint(self.tower, h, use_reentrant=False, preserve_rng_state=False)  #+ blame
        return self.risk(h).squeeze(-1)


class Trainer:
    def __init__(self, model):
        self.model = model
        self.criterion = nn.BCEWithLogitsLoss()
        self.opt = torch.optim.Adagrad(model.parameters(), lr=0.02)

    def fit(self, loans, late):
        for x, y in zip(loans.split(30), late.split(30)):
            self.opt.zero_grad()
            loss = self.criterion(self.model(x), y)
            loss.backward()
            self.opt.step()
        return loss.item()


if __name__ == "__main__":
    torch.manual_seed(21)
    loans = torch.randn(150, 7)
    late = (loans[:, 0] * loans[:, 1] > 0).float()
    print("final", Trainer(LateReturn()).fit(loans, late))
