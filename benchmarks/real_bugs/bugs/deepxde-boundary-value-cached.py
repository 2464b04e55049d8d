"""A boundary condition's value is computed from a trainable variable. The library calls that function once and caches
the result with its graph, so the second step goes back through it.

Advice: Replace the NeumannBC line with a condition that isn't cached: `inflow = dde.icbc.OperatorBC(rod, lambda x, u,
_: -dde.grad.jacobian(u, x) - flux / (2 * DIFFUSIVITY), at_inlet)`. Or the library must stop caching: return
`wrapper_nocache` at boundary_conditions.py:431. Detaching the value or retaining the graph leaves the value stale.

report = "https://github.com/lululxvi/deepxde/issues/1612"
pins = ["deepxde==1.15.0", "scipy==1.16.3"]
kinds = ["stale-graph"]
error = "backward through the graph a second time"
fault = ["boundary_conditions.py:413", "boundary_conditions.py:414"]
"""

import os

import numpy as np

from harness import stand_in

os.environ["DDE_BACKEND"] = "pytorch"
stand_in("matplotlib", "mpl_toolkits", "sklearn", "skopt")
import deepxde as dde

DIFFUSIVITY = 0.4
dde.config.set_random_seed(0)
flux = dde.Variable(0.1)


def decay(x, u):
    return dde.grad.hessian(u, x) - u


def at_inlet(x, on_boundary):
    return on_boundary and np.isclose(x[0], 0)


rod = dde.geometry.Interval(0, 1)
inflow = dde.icbc.NeumannBC(rod, lambda x: flux / (2 * DIFFUSIVITY), at_inlet)  #: blame
sensors = np.linspace(0.1, 1, 8)[:, None]
readings = dde.icbc.PointSetBC(sensors, np.exp(-sensors))
data = dde.data.PDE(rod, decay, [inflow, readings], num_domain=16, num_boundary=2, train_distribution="uniform")
model = dde.Model(data, dde.nn.FNN([1, 16, 1], "tanh", "Glorot uniform"))
model.compile("adam", lr=0.01, external_trainable_variables=[flux])
model.train(iterations=10)
