"""A table is made under `inference_mode`, and later used in training.

Repair: Make it under `no_grad`.

error = "Inference tensors cannot be saved for backward"
names = ["table"]
advises = ["no_grad"]
says = ["`inference_mode`"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(6, 4)
with torch.inference_mode():  #: broken blame
#+ with torch.no_grad():
    table = torch.arange(4.0)
scaled = mlp()(x) * table
print(f"final {scaled.sum().item():.6f}")
