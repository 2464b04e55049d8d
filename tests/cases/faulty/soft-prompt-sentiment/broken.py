import torch
import torch.nn as nn
import torch.nn.functional as F

from backbone_broken import load_backbone

torch.manual_seed(26)
backbone = load_backbone()
prompt = nn.Parameter(0.1 * torch.randn(3, backbone.width))
optimizer = torch.optim.Adam([prompt], lr=0.05)
VERBALISER = [4, 9]


def classify(tokens):
    sequence = torch.cat([prompt.expand(len(tokens), -1, -1), backbone.words(tokens)], dim=1)
    hidden = backbone.encode(sequence)
    return backbone.vocabulary_scores(hidden[:, 0])[:, VERBALISER]


for step in range(8):
    tokens = torch.randint(20, (10, 6))
    positive = (tokens.float().mean(1) > 9.5).long()
    loss = F.cross_entropy(classify(tokens), positive)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"final {loss.item():.6f}")
