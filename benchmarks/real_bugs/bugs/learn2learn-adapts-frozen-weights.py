"""MAML's inner step differentiates with respect to every parameter of the model, so it fails when the LSTM is frozen
and only the head should adapt.

Advice: Wrap only the head in MAML, and run the frozen LSTM outside it. Or delete the line that freezes the LSTM, which
then adapts too. The library should leave frozen parameters out at maml.py:127; later releases have allow_nograd=True.

report = "https://github.com/learnables/learn2learn/issues/218"
pins = ["learn2learn==0.0.5"]
kinds = ["cut-gradient"]
error = "One of the differentiated Tensors does not require grad"
fault = ["maml.py:127"]
"""

import torch
from torch import nn

from harness import stand_in

stand_in("gym", "pandas", "scipy", "torchvision")
from learn2learn.algorithms import MAML


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(1, 8, batch_first=True)
        self.head = nn.Linear(8, 1)

    def forward(self, series):
        return self.head(self.lstm(series)[0][:, -1])


def task_loss(learner, slope):
    series = torch.randn(8, 5, 1)
    return (learner(series) - slope * series[:, -1]).square().mean()


torch.manual_seed(0)
model = Forecaster()
model.lstm.requires_grad_(False)  #: blame
maml = MAML(model, lr=0.1)  #: blame
optimizer = torch.optim.Adam(model.head.parameters())
for _ in range(10):
    slope = torch.rand(())
    learner = maml.clone()
    learner.adapt(task_loss(learner, slope))  #: blame
    loss = task_loss(learner, slope)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
