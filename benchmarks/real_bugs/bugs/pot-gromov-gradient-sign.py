"""With the KL loss, the Gromov-Wasserstein distance hands its custom backward a gradient for the second graph in which
one term has the wrong sign, so descent raises the loss.

Advice: The library must negate the first term of `gC2` at _gw.py:318; from outside, use the square loss or upgrade.

report = "https://github.com/PythonOT/POT/pull/610"
pins = ["POT==0.9.3", "scipy==1.11.4", "numpy==1.26.4"]
kinds = ["wrong-backward"]
fault = ["_gw.py:318", "_gw.py:320", "backend.py:1829", "backend.py:1850"]
"""

import ot
import torch

from harness import confirm

torch.manual_seed(0)
community = torch.arange(8) // 4
graph = torch.where(community[:, None] == community, 0.9, 0.3).double()
logits = torch.nn.Parameter(0.3 * torch.randn(4, 4, dtype=torch.float64))
optimizer = torch.optim.Adam([logits], lr=0.05)
losses = []
for _ in range(20):
    template = (logits + logits.T).sigmoid()
    loss = ot.gromov_wasserstein2(graph, template, loss_fun="kl_loss")  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
confirm(lambda: losses[-1] > 2 * losses[0])
