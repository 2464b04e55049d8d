"""The attention context vector is allocated with torch.Tensor(n) and left out of reset_parameters, so it starts as
whatever the memory held.

Repair: Initialise it in reset_parameters.

names = ["self.context", "context"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F


class AttentionPool(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.Tensor(width, width))
        self.bias = nn.Parameter(torch.Tensor(width))
        self.context = nn.Parameter(torch.Tensor(width))  #: blame
        self.reset_parameters()

    def reset_parameters(self):
        nn.init.xavier_uniform_(self.weight)
        nn.init.zeros_(self.bias)
        #+ nn.init.normal_(self.context, std=0.1)

    def forward(self, states):
        scores = torch.tanh(states @ self.weight + self.bias) @ self.context
        return (scores.softmax(1).unsqueeze(-1) * states).sum(1)


class ReviewModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(30, 8)
        self.gru = nn.GRU(8, 6, batch_first=True, bidirectional=True)
        self.pool = AttentionPool(12)
        self.stars = nn.Linear(12, 5)

    def forward(self, tokens):
        return self.stars(self.pool(self.gru(self.embed(tokens))[0]))


torch.manual_seed(38)
model = ReviewModel()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for tokens in torch.randint(30, (6, 10, 7)):
    loss = F.cross_entropy(model(tokens), tokens[:, 0] % 5)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
