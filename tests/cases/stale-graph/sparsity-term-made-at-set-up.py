"""The penalty is computed once, at set-up, and added to every step's loss.

Repair: Compute it at each step. Detaching it stops the error and switches the penalty off.

error = "backward through the graph a second time"
names = ["sparsity"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.atoms = nn.Linear(6, 3)
        self.sparsity = 0.0  #: broken
        for weight in self.atoms.parameters():  #: broken
            self.sparsity = self.sparsity + 0.05 * weight.abs().sum()  #: broken blame
#+
    #+ def sparsity(self):
        #+ return sum(0.05 * weight.abs().sum() for weight in self.atoms.parameters())


decoder = Decoder()
optimizer = torch.optim.SGD(decoder.parameters(), lr=0.1)
for codes in torch.randn(8, 16, 6):
    loss = F.mse_loss(decoder.atoms(codes), codes[:, :3]) + decoder.sparsity  #: broken blame
    #+ loss = F.mse_loss(decoder.atoms(codes), codes[:, :3]) + decoder.sparsity()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
