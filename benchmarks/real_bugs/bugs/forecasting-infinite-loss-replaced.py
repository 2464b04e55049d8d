"""The Poisson loss overflows on unscaled counts, and the metric replaces it with a constant that has no graph.

Advice: Keep the log-rate small: feed the model history.log1p() in place of history. Keeping the graph at
base_metrics.py:904 with nan_to_num ends the crash, but turns the weights to NaN.

report = "https://github.com/sktime/pytorch-forecasting/pull/2290"
pins = ["pytorch-forecasting==1.4.0"]
kinds = ["cut-gradient", "non-finite"]
error = "does not require grad and does not have a grad_fn"
fault = ["base_metrics.py:904", "point.py:36"]
"""

import torch
from torch import nn

from harness import stand_in

stand_in("pandas", "scipy", "sklearn", "pytorch_forecasting.data", "pytorch_forecasting.models")
from pytorch_forecasting.metrics import PoissonLoss

torch.manual_seed(0)
model = nn.Linear(12, 6)
criterion = PoissonLoss()
optimizer = torch.optim.Adam(model.parameters())
for level in 5, 8, 3, 10, 400, 6, 4:
    history, future = torch.poisson(torch.full((16, 18), float(level))).split([12, 6], dim=1)
    loss = criterion(model(history), future)  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
