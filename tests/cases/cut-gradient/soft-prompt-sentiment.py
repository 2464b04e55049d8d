"""The frozen backbone's encode method runs under no_grad, and the only trainable tensor, the prompt, lies upstream
of it.

Repair: Remove no_grad from encode; the backbone's weights are frozen already.

error = "does not require grad and does not have a grad_fn"
names = ["prompt", "embedded", "hidden", "logits", "sequence"]
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

from backbone_broken import load_backbone  #: broken
#+ from backbone_fixed import load_backbone

torch.manual_seed(26)
backbone = load_backbone()
prompt = nn.Parameter(0.1 * torch.randn(3, backbone.width))
optimizer = torch.optim.Adam([prompt], lr=0.05)
VERBALISER = [4, 9]


def classify(tokens):
    sequence = torch.cat([prompt.expand(len(tokens), -1, -1), backbone.words(tokens)], dim=1)
    hidden = backbone.encode(sequence)  #: blame
    return backbone.vocabulary_scores(hidden[:, 0])[:, VERBALISER]


for step in range(8):
    tokens = torch.randint(20, (10, 6))
    positive = (tokens.float().mean(1) > 9.5).long()
    loss = F.cross_entropy(classify(tokens), positive)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")


#== backbone_broken.py -> backbone_fixed.py
import torch  #: broken
import torch.nn as nn


class Backbone(nn.Module):
    def __init__(self, vocabulary=20, width=8):
        super().__init__()
        self.width = width
        self.words = nn.Embedding(vocabulary, width)
        self.attention = nn.MultiheadAttention(width, 2, batch_first=True)
        self.norm = nn.LayerNorm(width)

    @torch.no_grad()  #: broken blame
    def encode(self, embedded):
        mixed, _ = self.attention(embedded, embedded, embedded)  #: blame
        return self.norm(embedded + mixed)  #: blame

    def vocabulary_scores(self, hidden):
        return hidden @ self.words.weight.t()


def load_backbone():
    return Backbone().eval().requires_grad_(False)
