"""The per-view probabilities are averaged in numpy by a helper written for inference, and the result is wrapped in
a new tensor with requires_grad=True. Backward succeeds but stops at that new leaf, so no weight ever gets a
gradient.

Repair: Average the views in torch and use that tensor in the loss.

names = ["per_view", "pooled", "predictions"]
"""

import numpy as np  #: broken
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
VIEWS = ("front", "side")


class ExamNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.towers = nn.ModuleDict(
            {view: nn.Sequential(nn.Linear(6, 12), nn.ReLU(inplace=True), nn.Linear(12, 1)) for view in VIEWS}
        )

    def forward(self, exam):
        return {view: self.towers[view](exam[view]).squeeze(1) for view in VIEWS}


def pool_views(outputs):
    per_view = [outputs[view].sigmoid().detach().cpu().numpy() for view in VIEWS]  #: broken blame
    return np.mean(per_view, axis=0)  #: broken
    #+ per_view = [outputs[view].sigmoid() for view in VIEWS]
    #+ return torch.stack(per_view).mean(dim=0)


def make_exam(size):
    labels = torch.randint(0, 2, (size,)).float()
    return {view: torch.randn(size, 6) + labels[:, None] for view in VIEWS}, labels


model = ExamNet()
optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)

for step in range(20):
    exam, labels = make_exam(24)
    pooled = pool_views(model(exam))
    predictions = torch.tensor(pooled, requires_grad=True)  #: broken blame
    #+ predictions = pooled
    loss = F.binary_cross_entropy(predictions, labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    accuracy = ((predictions.detach().numpy() > 0.5) == labels.numpy()).mean()

print(f"accuracy {accuracy:.2f}")
print(f"final {loss.item():.6f}")
