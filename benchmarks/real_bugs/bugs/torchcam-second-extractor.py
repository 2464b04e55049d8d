"""A second extractor probes the model under no_grad, and the first one's hook asks that output for its gradient.

Advice: Name `target_layer` for the second extractor, or remove the first one's hooks before making it.

report = "https://github.com/frgfm/torch-cam/issues/195"
pins = ["torchcam==0.3.2"]
kinds = ["cut-gradient"]
error = "cannot register a hook on a tensor that doesn't require gradient"
fault = ["_utils.py:42", "_utils.py:43", "gradient.py:50"]
"""

import torch
from torch import nn

from harness import stand_in

stand_in("matplotlib")
from torchcam.methods import GradCAM, XGradCAM

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2))
optimizer = torch.optim.Adam(model.parameters())
images, labels = torch.rand(16, 3, 8, 8), torch.randint(2, (16,))
for _ in range(10):
    loss = nn.functional.cross_entropy(model(images), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

model.eval()
plain = GradCAM(model, input_shape=(3, 8, 8))  #: blame
weighted = XGradCAM(model, input_shape=(3, 8, 8))  #: blame
for extractor in plain, weighted:
    print(extractor(0, model(images[:1]))[0].shape)
