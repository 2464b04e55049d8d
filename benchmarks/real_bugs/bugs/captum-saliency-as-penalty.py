"""Saliency takes its gradient without create_graph, so a penalty on the attributions is a constant and trains
nothing.

Advice: Take the input gradient with torch.autograd.grad(..., create_graph=True), directly or as the explainer's
gradient_func.

report = "https://github.com/meta-pytorch/captum/issues/652"
pins = ["captum==0.7.0"]
kinds = ["cut-gradient"]
fault = ["gradient.py:119"]
"""

import torch
from torch import nn

from harness import confirm, stand_in

stand_in("matplotlib", "mpl_toolkits")
from captum.attr import Saliency

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 2))
explainer = Saliency(model)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(40):
    features = torch.randn(32, 6, requires_grad=True)
    labels = (features[:, 0] + features[:, 5] > 0).long()
    attributions = explainer.attribute(features, target=labels)  #: blame
    # The model should not rely on the last feature.
    penalty = attributions[:, 5].mean()
    loss = nn.functional.cross_entropy(model(features), labels) + 10 * penalty  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: not penalty.requires_grad and penalty > 0.1)
