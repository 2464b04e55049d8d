"""The cached inverse is cut from a joint matrix, so its graph leads to the new wells though its values do not
depend on them. No update makes it out of date.

Repair: Detach the cached block. retain_graph=True gives the same numbers, so it is false to say that it won't help.

error = "backward through the graph a second time"
names = ["self.inverse", "field.inverse"]
never_says = ["retain_graph=True won't help"]
"""

import torch
import torch.nn as nn


class Field:
    def __init__(self, known, depths):
        self.known, self.depths, self.inverse = known, depths, None

    def estimate(self, wells):
        spots = torch.cat([self.known, wells])
        joint = torch.exp(-((spots[:, None] - spots) ** 2))
        if self.inverse is None:
            self.inverse = torch.linalg.inv(joint[:3, :3] + 0.1 * torch.eye(3))  #: broken blame
            #+ self.inverse = torch.linalg.inv(joint[:3, :3].detach() + 0.1 * torch.eye(3))
        return joint[3:, :3] @ self.inverse @ self.depths  #: blame


field = Field(torch.tensor([-1.0, 0.0, 1.5]), torch.tensor([1.0, -0.5, 2.0]))
wells = nn.Parameter(torch.tensor([-0.4, 0.8]))
optimizer = torch.optim.SGD([wells], lr=0.05)
for step in range(8):
    loss = field.estimate(wells).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
