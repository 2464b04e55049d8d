"""The context vector is allocated with torch.Tensor(n, 1), and reset_parameters fills only the other weight.

Repair: Initialise it too.

names = ["self.context", "context"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(11)
torch.use_deterministic_algorithms(True)


class AttentionPool(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.Tensor(width, width))
        self.context = nn.Parameter(torch.Tensor(width, 1))  #: blame
        self.reset_parameters()

    def reset_parameters(self):
        nn.init.xavier_uniform_(self.weight)
        #+ nn.init.xavier_uniform_(self.context)

    def forward(self, words):
        shares = (torch.tanh(words @ self.weight) @ self.context).softmax(1)
        return (shares * words).sum(1)


model = nn.Sequential(AttentionPool(6), nn.Linear(6, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for words in torch.randn(6, 8, 5, 6):
    loss = F.cross_entropy(model(words), (words[:, 0, 0] > 0).long())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
