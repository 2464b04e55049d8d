"""The prior's density is exponentiated before its log is taken, so it underflows for a weight far from zero.

Advice: The library must mix the priors in log space (logsumexp); from outside, widen prior_sigma_1 or scale the
targets so that the weights stay small.

report = "https://github.com/piEsposito/blitz-bayesian-deep-learning/issues/43"
pins = ["blitz-bayesian-pytorch==0.2.3"]
kinds = ["non-finite"]
fault = ["weight_sampler.py:82", "weight_sampler.py:91"]
"""

import torch
from blitz.modules import BayesianLinear
from blitz.utils import variational_estimator
from torch import nn

from harness import confirm


@variational_estimator
class Regressor(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.last = BayesianLinear(4, 8), BayesianLinear(8, 1)

    def forward(self, features):
        return self.last(self.hidden(features).relu())  #: blame


torch.distributions.Distribution.set_default_validate_args(False)  # PyTorch's default at the time.
torch.manual_seed(0)
model = Regressor()
optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
for _ in range(80):
    features = torch.rand(16, 4)
    prices = 100 * features.sum(dim=1, keepdim=True)
    loss = model.sample_elbo(features, prices, nn.MSELoss(), sample_nbr=1)  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: loss.isnan())
