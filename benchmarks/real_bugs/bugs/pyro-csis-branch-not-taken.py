"""CSIS asks for the gradient of every parameter that the guide names, and each sample's branch uses only one of two.

Advice: The library must pass `allow_unused=True` and skip the Nones; or name each parameter only in its own branch.

report = "https://github.com/pyro-ppl/pyro/pull/2388"
pins = ["pyro-ppl==1.3.0", "pyro-api==0.1.2", "opt-einsum==3.4.0"]
kinds = ["cut-gradient"]
error = "appears to not have been used in the graph"
fault = ["csis.py:112", "csis.py:114"]
"""

from unittest.mock import patch

import torch

# This release asserts PyTorch 1.x as it is imported.
with patch.object(torch, "__version__", "1.13.0"):
    import pyro
    import pyro.distributions as dist
    from pyro.infer import CSIS


def model(observations):
    faulty = pyro.sample("faulty", dist.Bernoulli(0.3))
    level = pyro.sample("level", dist.Normal(3 * faulty, 1.0))
    pyro.sample("reading", dist.Normal(level, 0.5), obs=observations["reading"])


def guide(observations):
    sound_gain = pyro.param("sound_gain", torch.tensor(0.5))  #: blame
    faulty_gain = pyro.param("faulty_gain", torch.tensor(0.5))  #: blame
    faulty = pyro.sample("faulty", dist.Bernoulli(0.3))
    gain = faulty_gain if faulty else sound_gain  #: blame
    pyro.sample("level", dist.Normal(gain * observations["reading"], 1.0))


torch.manual_seed(0)
inference = CSIS(model, guide, pyro.optim.Adam({"lr": 0.01}), training_batch_size=4)
for _ in range(10):
    inference.step(observations={"reading": torch.tensor(0.0)})  #: blame
