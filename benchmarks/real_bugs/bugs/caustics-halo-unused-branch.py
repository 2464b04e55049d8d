"""By default the NFW lens computes both of its formulas at every radius and picks one with torch.where. The unused one
is outside its domain, so the deflections are finite and their gradients are NaN.

Advice: Build the lens with use_case="differentiable"; the library must give each branch only inputs in its domain.

report = "https://github.com/Ciela-Institute/caustics/issues/69"
pins = [
    "caustics==0.7.0",
    "astropy==6.1.7",
    "astropy-iers-data==0.2024.10.28.0.34.7",
    "pyerfa==2.0.1.5",
    "scipy==1.16.3",
    "numpy==1.26.4",
]
kinds = ["non-finite"]
fault = ["nfw.py:374", "nfw.py:376", "nfw.py:378"]
"""

import torch

from harness import confirm, stand_in

stand_in("graphviz", "h5py")
from caustics.cosmology import FlatLambdaCDM
from caustics.lenses import NFW

torch.manual_seed(0)
lens = NFW(FlatLambdaCDM(name="universe"), z_l=0.5, x0=0.0, y0=0.0, m=1e13, name="halo")  #: blame
x, y = 20 * torch.randn(2, 64)
source = torch.tensor(1.5)


def deflections(concentration):
    return torch.stack(lens.reduced_deflection_angle(x, y, source, lens.pack([concentration])))  #: blame


observed = deflections(torch.tensor(8.0))
concentration = torch.nn.Parameter(torch.tensor(5.0))
optimizer = torch.optim.Adam([concentration], lr=0.2)
losses = []
for _ in range(20):
    loss = (deflections(concentration) - observed).square().mean()  #: blame
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.detach())
confirm(lambda: losses[0].isfinite() and concentration.isnan())
