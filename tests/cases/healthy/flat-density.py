"""The log-probability of a point mass at its own point is zero whatever the weights are, so that term has no
gradient to lose. It is in the sum because one formula treats all beliefs alike, and the point learns through the
likelihood.
"""

"""Infer three shops' daily demand. Each unknown has a belief of its own kind, and one formula serves them all."""

import torch
from torch.distributions import Normal

torch.manual_seed(0)


class Certain:
    """A belief that puts all its mass on one point."""

    def __init__(self, point):
        self.point = point

    def rsample(self):
        return self.point

    def log_prob(self, value):
        return torch.log(torch.eq(value, self.point).float())


sales = 3 + 0.5 * torch.randn(40, 3)
centre, log_doubt, log_noise = (torch.zeros(3, requires_grad=True) for _ in range(3))
optimizer = torch.optim.Adam([centre, log_doubt, log_noise], lr=0.1)

for step in range(40):
    beliefs = {"demand": Normal(centre, log_doubt.exp()), "noise": Certain(log_noise.exp())}
    drawn = {name: belief.rsample() for name, belief in beliefs.items()}
    loss = -Normal(drawn["demand"], drawn["noise"]).log_prob(sales).sum()
    for name, belief in beliefs.items():
        loss = loss + belief.log_prob(drawn[name]).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
