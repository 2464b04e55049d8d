"""A model list wants one input for each model. Given a single one, it zips the other models away, and they never train.

Advice: Pass the input once for each model: `models(x, x)`. The library should reject lists of unequal length.

report = "https://github.com/meta-pytorch/botorch/issues/1467"
pins = ["gpytorch==1.9.0", "linear-operator==0.2.0", "scipy==1.16.3"]
kinds = ["lost-update", "cut-gradient"]
"""

import torch

from harness import confirm, stand_in

stand_in("sklearn")
import gpytorch


class Objective(gpytorch.models.ExactGP):
    def __init__(self, x, y):
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.mean, self.kernel = gpytorch.means.ConstantMean(), gpytorch.kernels.RBFKernel()

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


torch.manual_seed(0)
x = torch.rand(12, 1)
strength, cost = Objective(x, (5 * x[:, 0]).sin()), Objective(x, x[:, 0].square())
models = gpytorch.models.IndependentModelList(strength, cost)
evidence = gpytorch.mlls.SumMarginalLogLikelihood(models.likelihood, models)
optimizer = torch.optim.Adam(models.parameters(), lr=0.1)
for _ in range(20):
    priors = models(x)  #: blame
    loss = -evidence(priors, models.train_targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: strength.kernel.raw_lengthscale.any() and not cost.kernel.raw_lengthscale.any())
