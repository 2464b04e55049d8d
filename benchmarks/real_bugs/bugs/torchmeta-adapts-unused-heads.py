"""Each task has its own head, but the inner step differentiates one task's loss by every parameter, the other heads'
included.

Advice: Pass only the body's and this task's parameters as `params`, or have the library allow unused parameters and
leave them as they are. allow_unused=True alone fails on the None gradients.

report = "https://github.com/tristandeleu/pytorch-meta/pull/145"
pins = ["torchmeta==1.8.0"]
kinds = ["cut-gradient", "lost-update"]
error = "appears to not have been used in the graph"
fault = ["gradient_based.py:49", "gradient_based.py:47"]
"""

import torch
from torch import nn

from harness import stand_in

stand_in("torchvision", "ordered_set", "torchmeta.datasets")
from torchmeta.modules import MetaLinear, MetaModule
from torchmeta.utils import gradient_update_parameters


class Learner(MetaModule):
    def __init__(self):
        super().__init__()
        self.body = MetaLinear(4, 16)
        self.heads = nn.ModuleList(MetaLinear(16, 1) for _ in range(2))

    def forward(self, points, task, params=None):
        hidden = self.body(points, params=self.get_subdict(params, "body")).tanh()
        return self.heads[task](hidden, params=self.get_subdict(params, f"heads.{task}"))  #: blame


torch.manual_seed(0)
model = Learner()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(10):
    outer = 0
    for task in range(2):
        support, query = torch.randn(2, 8, 4)
        inner = nn.functional.mse_loss(model(support, task), support[:, [task]].sin())  #: blame
        adapted = gradient_update_parameters(model, inner, step_size=0.1)  #: blame
        outer = outer + nn.functional.mse_loss(model(query, task, adapted), query[:, [task]].sin())
    optimizer.zero_grad()
    outer.backward()
    optimizer.step()
