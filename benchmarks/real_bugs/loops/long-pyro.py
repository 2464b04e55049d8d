"""For over 1,000 steps. Variational inference with one optimizer for each parameter, then a few steps of NUTS.

pins = ["pyro-ppl==1.9.2", "pyro-api==0.1.2", "opt-einsum==3.4.0"]
"""

import pyro
import torch
from pyro import distributions
from pyro.infer import MCMC, NUTS, SVI, Trace_ELBO, autoguide


def model(features, labels):
    weights = pyro.sample("weights", distributions.Normal(torch.zeros(8, 3), 1).to_event(2))
    with pyro.plate("rows", len(labels)):
        pyro.sample("labels", distributions.Categorical(logits=features @ weights), obs=labels)


torch.manual_seed(0)
features = torch.randn(128, 8)
labels = features[:, :3].argmax(1)
inference = SVI(model, autoguide.AutoNormal(model), pyro.optim.ClippedAdam({"lr": 0.02}), Trace_ELBO())
for _ in range(1100):
    inference.step(features, labels)
MCMC(NUTS(model, max_tree_depth=2), num_samples=4, warmup_steps=4, disable_progbar=True).run(features, labels)
