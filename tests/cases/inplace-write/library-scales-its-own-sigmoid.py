r"""A library doubles the result of its own sigmoid in place. No copy of the argument can help.

Repair: Patch the library to multiply out of place.

error = "modified by an inplace operation"
names = ["opened"]
advises = ['^.*kit 1\.2', 'lib\.py.*`opened = opened \* 2`']
never_says = ["from outside"]
"""

import torch
from torch import nn

from kit import lib  #: broken
#+ from kit import patched as lib

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(6, 4)
out = lib.gate(mlp()(x))  #: blame
out.sum().backward()
print(f"final {out.sum().item():.6f}")


#== kit/lib.py -> kit/patched.py
def gate(values):
    opened = values.sigmoid()
    opened *= 2  #: broken shows
    #+ opened = opened * 2
    return opened


#== kit-1.2.dist-info/RECORD
kit/lib.py,,
kit/patched.py,,
