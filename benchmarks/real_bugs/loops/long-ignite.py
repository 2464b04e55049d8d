"""For over 1,000 steps. The supervised trainer with accumulation, a running average and an EMA of the weights.

pins = ["pytorch-ignite==0.5.5"]
"""

import torch
from ignite.engine import Events, create_supervised_evaluator, create_supervised_trainer
from ignite.handlers import EMAHandler
from ignite.metrics import Accuracy, RunningAverage
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
features = torch.randn(128, 8)
labels = features[:, :3].argmax(1)
batches = DataLoader(TensorDataset(features, labels), batch_size=16)
net = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
trainer = create_supervised_trainer(net, optimizer, nn.CrossEntropyLoss(), gradient_accumulation_steps=2)
RunningAverage(output_transform=float).attach(trainer, "loss")
EMAHandler(net).attach(trainer)
evaluator = create_supervised_evaluator(net, {"accuracy": Accuracy()})
trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: evaluator.run(batches))
trainer.run(batches, max_epochs=260)
