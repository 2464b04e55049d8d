"""With residual=True every block adds its shortcut in place to a ReLU's output, which the ReLU's backward needs.

Advice: In the library, change `x += connection` to `x = x + connection` at both encoding.py:146 and decoding.py:136.

report = "https://github.com/fepegar/unet/issues/36"
pins = ["unet==0.7.7"]
kinds = ["inplace-write"]
error = "modified by an inplace operation"
fault = ["decoding.py:136", "encoding.py:146"]
"""

import torch
from unet import UNet2D

torch.manual_seed(0)
model = UNet2D(in_channels=1, out_classes=2, num_encoding_blocks=2, out_channels_first_layer=4, residual=True)
optimizer = torch.optim.Adam(model.parameters())
for _ in range(10):
    scans = torch.randn(2, 1, 16, 16)
    lesions = (scans[:, 0] > 1).long()
    logits = model(scans)  #: blame
    loss = torch.nn.functional.cross_entropy(logits, lesions)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
