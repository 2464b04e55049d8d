"""DeepExplainer takes one gradient per input from a single forward pass. The first call frees the graph that the
second needs.

Advice: In deep_pytorch.py line 107, take all the gradients in one torch.autograd.grad call. From outside, give the
model one joined input and split it in forward(). retain_graph=True alone only changes the error, since the ReLU's
backward hook deletes its own records on the first pass.

report = "https://github.com/shap/shap/pull/684"
pins = ["shap==0.29.3"]
kinds = ["stale-graph"]
error = "backward through the graph a second time"
fault = ["deep_pytorch.py:107"]
"""

import torch
from torch import nn

from harness import stand_in

stand_in("scipy", "sklearn", "pandas", "matplotlib", "skimage", "shap.plots", "shap.benchmark", "shap._cext")
from shap import DeepExplainer


class Risk(nn.Module):
    def __init__(self):
        super().__init__()
        self.vitals, self.labs = nn.Linear(3, 8), nn.Linear(5, 8)
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(8, 1))

    def forward(self, vitals, labs):
        return self.head(self.vitals(vitals) + self.labs(labs))


torch.manual_seed(0)
model = Risk()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
vitals, labs = torch.randn(64, 3), torch.randn(64, 5)
for _ in range(10):
    loss = nn.functional.mse_loss(model(vitals, labs), vitals[:, :1] - labs[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

explainer = DeepExplainer(model, [vitals[:16], labs[:16]])
print(explainer.shap_values([vitals[-2:], labs[-2:]]))  #: blame
