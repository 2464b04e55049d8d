"""The schedule's length is given in epochs but it is stepped after every batch, so the learning rate reaches 0
after 8 of 96 updates and stays there.

Repair: Give the schedule's length in updates: epochs * len(batches).

names = ["optimizer", "scheduler", "schedule", "model"]
"""

from dataclasses import dataclass

import torch
import torch.nn as nn
import torch.nn.functional as F


@dataclass
class Config:
    lr: float = 2e-2
    epochs: int = 8
    batch: int = 16
    warmup: int = 2


def ramp_then_decay(optimizer, warmup, total):
    def factor(step):
        if step < warmup:
            return (step + 1) / warmup
        return max(0.0, (total - step) / (total - warmup))  #: blame

    return torch.optim.lr_scheduler.LambdaLR(optimizer, factor)  #: blame


def main(config):
    torch.manual_seed(11)
    cycles = torch.randn(192, 6)
    wear = (cycles[:, :1] * cycles[:, 1:2]).tanh() + 0.5 * cycles[:, 2:3].abs()
    batches = list(zip(cycles.split(config.batch), wear.split(config.batch)))
    model = nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=config.lr)
    scheduler = ramp_then_decay(optimizer, config.warmup, config.epochs)  #: broken blame
    #+ scheduler = ramp_then_decay(optimizer, config.warmup, config.epochs * len(batches))
    for _ in range(config.epochs):
        for x, y in batches:
            optimizer.zero_grad()
            F.mse_loss(model(x), y).backward()
            optimizer.step()
            scheduler.step()  #: blame
    with torch.no_grad():
        print(f"final {F.mse_loss(model(cycles), wear).item():.6f}")


main(Config())
