"""After each update the dictionary is normalised into a new nn.Parameter. The optimizer keeps the first one, so the
dictionary stops learning after step 1.

Repair: Copy the normalised rows into the existing parameter.

names = ["self.atoms", "atoms"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(49)


class SparseCoder(nn.Module):
    def __init__(self, width=6, atoms=12):
        super().__init__()
        self.atoms = nn.Parameter(torch.randn(atoms, width))
        self.encode = nn.Linear(width, atoms)

    def forward(self, x):
        codes = self.encode(x).relu()
        return codes @ self.atoms, codes

    @torch.no_grad()
    def renormalise(self):
        self.atoms = nn.Parameter(F.normalize(self.atoms, dim=1))  #: broken blame
        #+ self.atoms.copy_(F.normalize(self.atoms, dim=1))


coder = SparseCoder()
optimizer = torch.optim.Adam(coder.parameters(), lr=2e-2)
for x in torch.randn(15, 24, 6):
    rebuilt, codes = coder(x)
    loss = F.mse_loss(rebuilt, x) + 0.05 * codes.mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    coder.renormalise()
print(f"final {loss.item():.6f}")
