"""In evaluation mode a variational GP caches a Cholesky factor with its graph, and the second backward pass reuses
it.

Advice: Freeze the model's parameters, or clear its cache between passes; the library should drop the cache after a
pass.

report = "https://github.com/cornellius-gp/gpytorch/issues/2689"
pins = ["gpytorch==1.13", "linear-operator==0.5.3", "jaxtyping==0.2.19", "typeguard==2.13.3", "scipy==1.16.3"]
kinds = ["stale-graph"]
error = "backward through the graph a second time"
fault = ["variational_strategy.py:102", "variational_strategy.py:104", "variational_strategy.py:203"]
"""

import torch

from harness import stand_in

stand_in("sklearn")
import gpytorch
from gpytorch.variational import CholeskyVariationalDistribution, VariationalStrategy


class Surrogate(gpytorch.models.ApproximateGP):
    def __init__(self, points):
        super().__init__(VariationalStrategy(self, points, CholeskyVariationalDistribution(len(points))))
        self.mean, self.kernel = gpytorch.means.ConstantMean(), gpytorch.kernels.RBFKernel()

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


torch.manual_seed(0)
surrogate = Surrogate(torch.rand(5, 2)).eval()
candidate = torch.rand(3, 2, requires_grad=True)
optimizer = torch.optim.Adam([candidate])
for _ in range(10):
    loss = -surrogate(candidate).mean.sum()  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
