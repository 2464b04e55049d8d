"""Given scores that don't require grad, the library makes its copy of them a leaf that does, and then fills the padding
of that leaf in place. Training works; scoring held-out sentences fails.

Advice: In deptree.py line 121, clone the scores before they are masked. From outside, don't detach the scores.
torch.no_grad() around the partition doesn't help.

report = "https://github.com/harvardnlp/pytorch-struct/issues/104"
pins = ["torch-struct==0.5"]
kinds = ["inplace-write"]
error = "a view of a leaf Variable that requires grad is being used in an in-place operation"
fault = ["semirings.py:126", "deptree.py:123", "helpers.py:46"]
"""

import torch
from torch import nn
from torch_struct import DependencyCRF

torch.distributions.Distribution.set_default_validate_args(False)
torch.manual_seed(0)
scorer = nn.Linear(6, 6)
optimizer = torch.optim.Adam(scorer.parameters(), lr=0.01)
# In the gold tree the first word is the root, and each other word hangs from the one before it.
gold = torch.diag(torch.ones(4), 1)
gold[0, 0] = 1


def arc_scores(words):
    return scorer(words) @ words.transpose(1, 2)


for _ in range(10):
    scores = arc_scores(torch.randn(4, 5, 6))
    loss = (DependencyCRF(scores).partition - (scores * gold).sum((1, 2))).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

scores = arc_scores(torch.randn(4, 5, 6)).detach()  #: blame
print((DependencyCRF(scores).partition - (scores * gold).sum((1, 2))).mean())  #: blame
