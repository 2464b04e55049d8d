"""GNNExplainer, which trains masks through a model that it leaves alone.

pins = ["torch-geometric==2.6.1"]
"""

import torch
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import GAT

torch.manual_seed(0)
features = torch.randn(128, 8)
labels = features[:, :3].argmax(1)
task = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
explainer = Explainer(GAT(8, 8, 2, 3), GNNExplainer(epochs=30), "model", task, "attributes", "object")
explainer(features, torch.randint(128, (2, 400)), index=3)
