"""The reporter clones a reported loss without detaching it, and the summary adds up the clones.

Advice: Report loss.detach() or loss.item().

report = "https://github.com/pfnet/pytorch-pfn-extras/pull/49"
pins = ["pytorch-pfn-extras==0.2.1"]
kinds = ["graph-leak"]
fault = ["reporting.py:16", "reporting.py:270", "reporting.py:271"]
"""

import torch

from harness import confirm, stand_in

stand_in("pytorch_pfn_extras.training", "pytorch_pfn_extras.nn", "pytorch_pfn_extras.dataloaders")
from pytorch_pfn_extras import reporting

torch.manual_seed(0)
net, reporter, summary = torch.nn.Linear(8, 1), reporting.Reporter(), reporting.DictSummary()
optimizer = torch.optim.Adam(net.parameters())
for _ in range(40):
    observation = {}
    with reporter.scope(observation):
        loss = (net(torch.randn(16, 8)) - 1).square().mean()
        reporting.report({"loss": loss})  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    summary.add(observation)  #: blame
confirm(lambda: summary.compute_mean()["loss"].grad_fn)
