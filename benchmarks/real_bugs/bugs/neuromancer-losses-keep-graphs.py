"""The trainer collects each batch's loss with its graph, so the graphs pile up until the epoch ends.

Advice: The library must detach the loss that it appends to `losses`.

report = "https://github.com/pnnl/neuromancer/pull/292"
pins = ["neuromancer==1.5.6", "plum-dispatch==1.7.4", "torchdiffeq==0.2.5"]
kinds = ["graph-leak"]
fault = ["trainer.py:257"]
"""

import gc

import torch
from torch import nn

from harness import confirm, stand_in

stand_in("dill", "matplotlib", "pandas", "pydot", "pyts", "scipy", "torchsde", "wandb")
from neuromancer import Callback, DictDataset, Node, PenaltyLoss, Problem, System, Trainer, variable


class Probe(Callback):
    def begin_epoch(self, trainer, output):
        confirm(
            lambda: sum(type(o) is torch.Tensor and o.ndim == 0 and o.requires_grad for o in gc.get_objects()) > 200
        )


class Plant(nn.Linear):
    def forward(self, state):
        return state + 0.1 * super().forward(state).tanh()


torch.manual_seed(0)
system = System([Node(Plant(2, 2), ["x"], ["x"], name="plant")], nsteps=10)
settles = (variable("x") ** 2).minimize()
problem = Problem([system], PenaltyLoss([settles], []))
data = DictDataset({"x": torch.randn(1200, 1, 2)}, name="train")
batches = torch.utils.data.DataLoader(data, batch_size=4, collate_fn=data.collate_fn)
optimizer = torch.optim.Adam(problem.parameters())
trainer = Trainer(problem, batches, optimizer=optimizer, epochs=2, eval_metric="train_loss", callback=Probe())
trainer.train()  #: blame
