"""The Cox loss compares the patients of one batch with each other. With one patient per batch it is the risk minus
itself, or a fresh zero if that patient is censored, so no gradient reaches the model and nothing is learned.

Advice: Give the loss several patients at once: raise the batch size, or stack the risks of several bags before the
call. Accumulating the gradients of single patients is no repair.

report = "https://github.com/Novartis/torchsurv/issues/35"
pins = ["torchsurv==0.1.2"]
kinds = ["cut-gradient", "loss-misuse", "lost-update"]
fault = ["cox.py:125", "cox.py:174", "cox.py:175"]
"""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchsurv.loss.cox import neg_partial_log_likelihood

from harness import confirm

torch.manual_seed(0)
bags = torch.randn(48, 5, 6)
times = torch.empty(48).exponential_() / bags[..., 0].sum(1).exp()
events = torch.rand(48) < 0.8
patients = DataLoader(TensorDataset(bags, events, times), batch_size=1, shuffle=True)  #: blame
model = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 1, bias=False))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
start = model[0].weight.detach().clone()
for _ in range(3):
    for bag, event, time in patients:
        risk = model(bag).mean(1).squeeze(1)
        loss = neg_partial_log_likelihood(risk, event, time)  #: blame
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
confirm(lambda: torch.equal(start, model[0].weight))
