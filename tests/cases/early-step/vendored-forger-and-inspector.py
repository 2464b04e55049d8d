r"""A library's training round updates the inspector before the forger's loss, which went through the inspector, has
had its backward pass.

Repair: Use the release that trains the forger first. Nothing can be moved in the user's script.

error = "modified by an inplace operation"
never_says = ['move the update \(line 9\)']
"""

import torch
import torch.nn as nn

from vendor import duels_v1 as duels  #: broken
#+ from vendor import duels_v2 as duels

torch.manual_seed(24)
duel = duels.Duel(nn.Linear(2, 3), nn.Linear(3, 1))
for step in range(6):
    loss = duel.round(torch.randn(8, 3) + 1)  #: blame
print(f"final {loss.item():.6f}")


#== pyproject.toml
[tool.gradblame]
libraries = ["vendor/*"]


#== vendor/duels_v1.py -> vendor/duels_v2.py
import torch
import torch.nn.functional as F


class Duel:
    def __init__(self, forger, inspector):
        self.forger, self.inspector = forger, inspector
        self.forger_opt = torch.optim.SGD(forger.parameters(), lr=0.05)
        self.inspector_opt = torch.optim.SGD(inspector.parameters(), lr=0.05)

    def round(self, genuine):
        fakes = self.forger(torch.randn(len(genuine), 2))
        fooling = F.softplus(-self.inspector(fakes)).mean()
        telling = F.softplus(self.inspector(fakes.detach()) - self.inspector(genuine)).mean()
        turns = [(telling, self.inspector_opt), (fooling, self.forger_opt)]  #: broken blame
        #+ turns = [(fooling, self.forger_opt), (telling, self.inspector_opt)]
        for loss, optimizer in turns:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()  #: blame shows
        return fooling.detach()
