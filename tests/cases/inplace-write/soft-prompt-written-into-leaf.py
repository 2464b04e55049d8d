"""The input sequence is allocated with requires_grad=True and then filled by slice assignment, which writes to a
view of a leaf.

Repair: Allocate it without requires_grad; the assignment brings the prompt's graph with it.

error = "a view of a leaf Variable that requires grad"
names = ["sequence"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(15)


class Prompted(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(20, 6).requires_grad_(False)
        self.prompt = nn.Parameter(torch.randn(2, 6))
        self.reader = nn.GRU(6, 3, batch_first=True)

    def forward(self, tokens):
        sequence = torch.zeros(len(tokens), 2 + tokens.shape[1], 6, requires_grad=True)  #: broken
        #+ sequence = torch.zeros(len(tokens), 2 + tokens.shape[1], 6)
        sequence[:, :2] = self.prompt  #: blame
        sequence[:, 2:] = self.words(tokens)
        return self.reader(sequence)[1][0]


model = Prompted()
optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=1e-2)
for tokens in torch.randint(0, 20, (6, 8, 3)):
    loss = F.cross_entropy(model(tokens), tokens[:, -1] % 3)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
