"""The attention applies its causal mask only when the caller passes a mask too. Without one, each position reads the
tokens it must predict, and the loss falls far below what random text allows.

Advice: Pass an additive att_mask with -inf above the diagonal. The library must apply a causal mask when att_mask is
None, and also correct the one it builds at base.py:62, which holds no -inf; so a mask of zeros is no repair.

report = "https://github.com/facebookresearch/xformers/issues/103"
pins = ["xformers==0.0.3", "pyre-extensions==0.0.23", "typing-inspect==0.9.0"]
kinds = ["sample-leak"]
fault = ["scaled_dot_product.py:81", "scaled_dot_product.py:97", "core.py:110", "core.py:208"]
"""

import math

import torch
from torch import nn
from xformers.components.attention import ScaledDotProduct

from harness import confirm

WORDS, LENGTH, WIDTH = 8, 12, 32


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.project, self.head = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WORDS)
        self.attention = ScaledDotProduct(causal=True, seq_len=LENGTH)  #: blame

    def forward(self, tokens):
        hidden = self.words(tokens) + self.places
        query, key, value = self.project(hidden).chunk(3, dim=-1)
        return self.head(hidden + self.attention(query, key, value))  #: blame


torch.manual_seed(0)
model = LanguageModel()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(150):
    text = torch.randint(WORDS, (32, LENGTH + 1))
    logits = model(text[:, :-1])
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
confirm(lambda: loss < math.log(WORDS) / 2)
