"""Four backward passes add into .grad between steps on purpose, windows run across epoch boundaries, and .grad is
zeroed in place right after each step. The logging total adds detached losses.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


class Trainer:
    def __init__(self, model, window):
        self.model = model
        self.window = window
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
        self.seen = 0
        self.running = torch.zeros(())

    def train_batch(self, x, y):
        loss = F.cross_entropy(self.model(x), y)
        (loss / self.window).backward()
        self.running += loss.detach()
        self.seen += 1
        if self.seen % self.window == 0:
            nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
            self.optimizer.step()
            self.optimizer.zero_grad(set_to_none=False)
        return loss.item()

    def fit(self, inputs, labels, epochs):
        for _ in range(epochs):
            for x, y in zip(inputs.split(8), labels.split(8)):
                last = self.train_batch(x, y)
        print(f"mean loss {self.running / self.seen:.4f}")
        return last


torch.manual_seed(0)
inputs = torch.randn(80, 8)
labels = (inputs @ torch.randn(8, 3)).argmax(dim=1)
model = nn.Sequential(nn.Linear(8, 24), nn.GELU(), nn.Linear(24, 3))
print(f"final {Trainer(model, window=4).fit(inputs, labels, epochs=6):.6f}")
