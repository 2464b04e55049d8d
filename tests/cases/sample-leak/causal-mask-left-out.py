"""A language model's attention gets no causal mask, so each position reads the token that it must predict.

Repair: Pass the mask.

levels = ["deep"]
advises = ["causal_dim=1"]
"""

import torch
import torch.nn.functional as F
from torch import nn


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.project, self.head = nn.Embedding(12, 16), nn.Linear(16, 48), nn.Linear(16, 12)

    def forward(self, tokens):
        hidden = self.words(tokens)
        query, key, value = self.project(hidden).unsqueeze(1).chunk(3, -1)
        mixed = F.scaled_dot_product_attention(query, key, value)  #: broken
        #| mixed = (query @ key.mT).masked_fill(torch.ones(10, 10).triu(2).bool(), -1e9).softmax(-1) @ value
        #+ mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.head(hidden + mixed.squeeze(1))


torch.manual_seed(0)
model = LanguageModel()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(5):
    text = torch.randint(12, (8, 11))
    logits = model(text[:, :-1])  #: blame
    loss = F.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
