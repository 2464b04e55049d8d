"""CHGNet gathers the bond vectors of its three-body terms under no_grad. The energy still depends on the angles, but
the forces, taken by autograd, leave that part out, so the potential is trained on forces that aren't its gradient.

Advice: The library must call `create_directed_line_graph` outside `torch.no_grad()`; from outside, use a release
with that fix, or turn the three-body terms off with `threebody_cutoff=0`.

report = "https://github.com/materialyzeai/matgl/issues/834"
pins = ["matgl==4.0.3", "torch-geometric==2.6.1", "scipy==1.16.3"]
kinds = ["cut-gradient"]
fault = ["_chgnet.py:349", "_chgnet.py:350", "_chgnet.py:351", "_compute.py:503", "_compute.py:504"]
"""

import torch
from torch_geometric.data import Data

from harness import confirm, stand_in

stand_in("ase", "monty", "pymatgen")
from matgl.models import CHGNet

torch.manual_seed(0)
water = torch.tensor([[0.0, 0.0, 0.0], [0.96, 0.0, 0.0], [-0.24, 0.93, 0.0]])
bonds = (1 - torch.eye(3)).nonzero().T
sizes = {"dim_atom_embedding": 16, "dim_bond_embedding": 16, "dim_angle_embedding": 16, "num_blocks": 2}
model = CHGNet(element_types=("H", "O"), cutoff=4.0, threebody_cutoff=3.0, **sizes)  #: blame
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)


def reference(positions):
    arms = positions[1:] - positions[0]
    bend = torch.cosine_similarity(arms[0], arms[1], dim=0) + 0.25
    return 5 * (arms.norm(dim=1) - 0.96).square().sum() + 3 * bend.square()


def learned(positions):
    graph = Data(pos=positions, edge_index=bonds, node_type=torch.tensor([1, 0, 0]), pbc_offshift=torch.zeros(6, 3))
    return model(graph).sum()  #: blame


def forces_are_off():
    positions = (water + 0.1 * torch.randn(3, 3)).requires_grad_()
    (slope,) = torch.autograd.grad(learned(positions), positions)
    nudges = 1e-3 * torch.eye(9).view(9, 3, 3)
    measured = torch.stack([learned(positions + nudge) - learned(positions - nudge) for nudge in nudges]) / 2e-3
    error = (slope.flatten() - measured).norm() / measured.norm()
    print("relative error of the forces", error.item())
    return error > 0.1


for _ in range(150):
    positions = water + 0.1 * torch.randn(3, 3)
    true_slope, true_energy = torch.func.grad_and_value(reference)(positions)
    positions.requires_grad_()
    energy = learned(positions)  #: blame
    (slope,) = torch.autograd.grad(energy, positions, create_graph=True)
    loss = (energy - true_energy).square() + (slope - true_slope).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(forces_are_off)
