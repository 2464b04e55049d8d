"""Extragradient GAN training. The look-ahead update is undone from a saved copy and a fresh gradient is applied
from the original point. Each player's backward is restricted with inputs=, and both precede any update.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(4)


class ExtraSGD(torch.optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    def extrapolation(self):
        for group in self.param_groups:
            for p in group["params"]:
                self.state[p]["origin"] = p.data.clone()
                p.data.add_(p.grad, alpha=-group["lr"])

    def step(self, closure=None):
        for group in self.param_groups:
            for p in group["params"]:
                p.data = self.state[p].pop("origin").add_(p.grad, alpha=-group["lr"])


gen, dis = nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 12), nn.Tanh(), nn.Linear(12, 1))
optimizers = [ExtraSGD(gen.parameters(), 0.1), ExtraSGD(dis.parameters(), 0.1)]
for t in range(80):
    fake_score, real_score = dis(gen(torch.randn(32, 2))), dis(0.5 * torch.randn(32, 2) + 1)
    dis_loss = F.softplus(fake_score).mean() + F.softplus(-real_score).mean()
    loss = F.softplus(-fake_score).mean()
    dis_loss.backward(retain_graph=True, inputs=list(dis.parameters()))
    loss.backward(inputs=list(gen.parameters()))
    for optimizer in optimizers:
        if t % 2 == 0:
            optimizer.extrapolation()
        else:
            optimizer.step()
        optimizer.zero_grad()

print(f"final {loss.item():.6f}")
