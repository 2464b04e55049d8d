"""The loss writes to the rows of its class weights, which have a graph when the target does.

Advice: Detach the target, or have the library write out of place. Cloning an input changes nothing.

report = "https://github.com/Project-MONAI/MONAI/issues/3618"
pins = ["monai==0.8.0"]
kinds = ["inplace-write"]
error = "is a view and is being modified inplace"
fault = ["dice.py:354"]
"""

import sys
import types

import torch

# Importing all of this release fails on Python 3.11, so its packages are entered without their __init__.
(root,) = [path for path in sys.path if "monai" in path]
sys.modules["monai"] = types.ModuleType("monai")
vars(sys.modules["monai"]).update(__path__=[f"{root}/monai"], __version__="0.8.0")
from monai.losses.dice import GeneralizedDiceLoss

torch.manual_seed(0)
net, criterion = torch.nn.Conv2d(1, 3, 3, padding=1), GeneralizedDiceLoss()
optimizer = torch.optim.Adam(net.parameters())
for _ in range(10):
    scan = torch.rand(2, 1, 6, 6)
    weak, strong = net(scan).softmax(1), net(scan + 0.1 * torch.randn_like(scan)).softmax(1)
    loss = criterion(strong, weak)  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
