"""The meters are fed the loss tensors themselves, so each meter's running total is a tensor whose graph links every
step of the run.

Repair: Pass value.item() to the meter.

names = ["self.total", "value", "terms", "loss"]
"""

from collections import defaultdict

import torch
import torch.nn as nn
import torch.nn.functional as F

from meters import AverageMeter


class Codec(nn.Module):
    def __init__(self):
        super().__init__()
        self.analysis = nn.Sequential(nn.Linear(16, 24), nn.ReLU(inplace=True), nn.Linear(24, 6))
        self.synthesis = nn.Linear(6, 16)

    def forward(self, x):
        code = self.analysis(x)
        noisy = code + torch.empty_like(code).uniform_(-0.5, 0.5)
        return self.synthesis(noisy), noisy


class Trainer:
    def __init__(self, model):
        self.model = model
        self.optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
        self.meters = defaultdict(AverageMeter)

    def criterion(self, x):
        rebuilt, code = self.model(x)
        distortion, rate = F.mse_loss(rebuilt, x), torch.log1p(code.pow(2)).mean()
        return {"loss": distortion + 0.1 * rate, "distortion": distortion, "rate": rate}

    def record(self, terms, size):
        for key, value in terms.items():
            self.meters[key].update(value, size)  #: broken blame
            #+ self.meters[key].update(value.item(), size)

    def train_batch(self, x):
        self.optimizer.zero_grad()
        terms = self.criterion(x)
        terms["loss"].backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.record(terms, len(x))
        return terms["loss"].item()

    def fit(self, data):
        for index, x in enumerate(data.split(16), start=1):
            last = self.train_batch(x)
            if index % 10 == 0:
                print(" ".join(f"{key} {meter.average:.4f}" for key, meter in self.meters.items()))
        return last


torch.manual_seed(0)
patches = torch.randn(640, 4) @ torch.randn(4, 16)
print(f"final {Trainer(Codec()).fit(patches):.6f}")


#== meters.py
class AverageMeter:
    def __init__(self):
        self.total = 0.0
        self.count = 0

    def update(self, value, n=1):
        self.total += value * n  #: blame
        self.count += n

    @property
    def average(self):
        return self.total / max(self.count, 1)
