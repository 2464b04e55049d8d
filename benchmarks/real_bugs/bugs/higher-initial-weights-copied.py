"""By default the inner loop starts from detached copies of the weights, so the meta-loss never reaches the model.

Advice: Pass copy_initial_weights=False to higher.innerloop_ctx.

report = "https://github.com/facebookresearch/higher/issues/69"
pins = ["higher==0.2.1"]
kinds = ["cut-gradient", "lost-update"]
"""

import higher
import torch
from torch import nn

from harness import confirm

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1))
inner_optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
optimizer = torch.optim.Adam(model.parameters())
start = model[0].weight.detach().clone()
for _ in range(30):
    phase, (support, query) = torch.rand(()) * 3, torch.randn(2, 10, 1)
    optimizer.zero_grad()
    with higher.innerloop_ctx(model, inner_optimizer) as (learner, adapter):  #: blame
        for _ in range(2):
            adapter.step(nn.functional.mse_loss(learner(support), (support + phase).sin()))
        nn.functional.mse_loss(learner(query), (query + phase).sin()).backward()
    optimizer.step()
confirm(lambda: torch.equal(start, model[0].weight))
