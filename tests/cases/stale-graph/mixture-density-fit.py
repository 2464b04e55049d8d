"""The torch.distributions objects are built once before the loop; their constructors compute normalised logits and
scales from the parameters, and that graph is freed by the first backward.

Repair: Build the distribution inside the loop.

error = "Trying to backward through the graph a second time"
names = ["density", "components", "weights"]
"""

import torch
import torch.distributions as D

torch.manual_seed(19)
K = 3
logits = torch.zeros(K, requires_grad=True)
means = torch.linspace(-1, 1, K).requires_grad_()
raw_scales = torch.zeros(K, requires_grad=True)


def make_data(n):
    centres = torch.tensor([-2.0, 0.0, 3.0])[torch.randint(K, (n,))]
    return centres.add_(0.4 * torch.randn(n))


def mixture():
    weights = D.Categorical(logits=logits)
    components = D.Normal(means, raw_scales.exp())  #: blame
    return D.MixtureSameFamily(weights, components)


def fit(data, epochs):
    optimizer = torch.optim.Adam([logits, means, raw_scales], lr=0.05)
    density = mixture()  #: broken blame
    for epoch in range(epochs):
        for batch in data.split(32):
            #+ density = mixture()
            nll = -density.log_prob(batch).mean()  #: blame
            optimizer.zero_grad()
            nll.backward()
            optimizer.step()
    return nll.item()


print(f"final {fit(make_data(96), epochs=4):.6f}")
