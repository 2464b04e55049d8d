"""NaN gradients are replaced through `out=` before each update. The optimizer is gone by the end of the run.
"""

import gc

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(16, 4)
c = torch.randint(4, (16,))


def main():
    model = mlp()
    opt = torch.optim.SGD(model.parameters(), 0.05)
    for step in range(10):
        opt.zero_grad()
        model(x).relu().pow(2).sum(1).mul(c > 0).sqrt().mean().backward()
        for p in model.parameters():
            torch.nan_to_num(p.grad, nan=0, posinf=1e5, neginf=-1e5, out=p.grad)
        opt.step()
    print(f"final {model[0].weight.norm().item():.6f}")


main()
gc.collect()
