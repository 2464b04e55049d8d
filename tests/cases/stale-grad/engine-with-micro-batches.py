"""zero_grad sits in the per-micro-batch method, so it throws away what the earlier micro-batches accumulated. Each
update uses only the last micro-batch, scaled down by the number of micro-batches.

Repair: Clear the gradients after the optimizer step instead.
"""

import torch
import torch.nn as nn

from engine_broken import Engine  #: broken
#+ from engine_fixed import Engine


class Controller:
    def __init__(self, engine, micro_size):
        self.engine = engine
        self.micro_size = micro_size

    def train_batch(self, inputs, targets):
        total = 0.0
        for x, y in zip(inputs.split(self.micro_size), targets.split(self.micro_size)):
            total += self.engine.forward_backward(x, y, weight=len(x) / len(inputs))
        self.engine.apply_update()
        return total

    def run(self, mapping, steps):
        while self.engine.updates < steps:
            inputs = torch.randn(32, 8)
            last = self.train_batch(inputs, torch.tanh(inputs @ mapping))
        return last


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 24), nn.GELU(), nn.Linear(24, 2))
controller = Controller(Engine(model, lr=1e-2), micro_size=8)
print(f"final {controller.run(torch.randn(8, 2), steps=16):.6f}")


#== engine_broken.py -> engine_fixed.py
import torch
import torch.nn.functional as F


class Engine:
    def __init__(self, model, lr):
        self.model = model
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=lr)
        self.updates = 0

    def forward_backward(self, inputs, targets, weight):
        self.optimizer.zero_grad()  #: broken blame
        loss = weight * F.mse_loss(self.model(inputs), targets)
        loss.backward()
        return loss.item()

    def apply_update(self):
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 5.0)
        self.optimizer.step()
        #+ self.optimizer.zero_grad()
        self.updates += 1
