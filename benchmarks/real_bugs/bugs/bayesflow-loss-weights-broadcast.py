"""The diffusion loss multiplies noise-level weights of shape (B, 1) by errors of shape (B,). The product is (B, B), so
every sample gets the batch's mean weight instead of its own.

Advice: The library must give both the same shape, with `keepdims=True` in the mean at diffusion_model.py:578.

report = "https://github.com/bayesflow-org/bayesflow/issues/787"
pins = ["bayesflow==2.0.8", "keras==3.12.0", "absl-py==2.3.1", "optree==0.17.0", "ml-dtypes==0.5.3", "scipy==1.16.3"]
kinds = ["loss-misuse"]
fault = ["diffusion_model.py:578"]
"""

import os
from unittest import mock

import torch

from harness import confirm, stand_in

os.environ["KERAS_BACKEND"] = "torch"
stand_in("matplotlib", "seaborn", "pandas")
import keras
from bayesflow.networks import DiffusionModel

torch.set_grad_enabled(True)  # Importing the library turns gradients off.
keras.utils.set_random_seed(0)
posterior = DiffusionModel(subnet_kwargs={"widths": (16, 16)})
posterior.build((12, 2), (12, 3))
optimizer = torch.optim.Adam(posterior.parameters())
for _ in range(20):
    theta = torch.randn(12, 2)
    observed = torch.cat([theta, theta.prod(1, keepdim=True)], 1) + 0.1 * torch.randn(12, 3)
    loss = posterior.compute_metrics(theta, conditions=observed)["loss"]  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def has_a_loss_for_each_pair():
    with mock.patch(f"{DiffusionModel.compute_metrics.__module__}.weighted_mean") as mean:
        posterior.compute_metrics(theta, conditions=observed)
    losses = mean.call_args.args[0]
    return losses.shape == (12, 12) and not losses[0].allclose(losses[1])


confirm(has_a_loss_for_each_pair)
