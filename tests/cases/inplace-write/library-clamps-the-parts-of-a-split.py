"""A library writes to the views that its own `split` returns.

Repair: Patch the library to clamp the whole tensor.

error = "is a view and is being modified inplace"
advises = ["copy of `part`"]
never_says = ["clone"]
"""

import torch
from torch import nn

from kit import lib  #: broken
#+ from kit import patched as lib

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(6, 4)
out = mlp()(x)
lib.capped(out)  #: blame
print(f"final {out.sum().item():.6f}")


#== kit/lib.py -> kit/patched.py
def capped(scores):
    for part in (2 * scores).split(2, 1):  #: broken
        part.clamp_(max=0.5)  #: broken shows
    #+ (2 * scores).clamp_(max=0.5)


#== kit-1.2.dist-info/RECORD
kit/lib.py,,
kit/patched.py,,
