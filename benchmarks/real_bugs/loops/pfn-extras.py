"""A trainer with an evaluator and a log.

pins = ["pytorch-pfn-extras==0.9.0"]
"""

import pytorch_pfn_extras as ppe
import torch
from torch import nn


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3))

    def forward(self, x, y):
        return {"loss": nn.functional.cross_entropy(self.net(x), y)}


torch.manual_seed(0)
features = torch.randn(128, 8)
labels = features[:, :3].argmax(1)
model = ppe.to(Classifier(), "cpu")
batches = [{"x": x, "y": y} for x, y in zip(features.split(16), labels.split(16), strict=True)]
trainer = ppe.engine.create_trainer(
    model,
    torch.optim.Adam(model.parameters()),
    max_epochs=4,
    evaluator=ppe.engine.create_evaluator(model),
    extensions=[ppe.training.extensions.LogReport()],
    options={"train_report_keys": ["loss"]},
)
trainer.run(batches, batches)
