"""Scheduled sampling: a first pass in eval mode under no_grad takes the fused inference path, and its argmax is
meant as input data for the training pass.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(21)
embed, out = nn.Embedding(10, 8), nn.Linear(8, 10)
transformer = nn.Transformer(8, 2, 1, 1, 16, dropout=0.1, batch_first=True)
optimizer = torch.optim.Adam(nn.ModuleList([embed, transformer, out]).parameters(), lr=5e-3)
causal = nn.Transformer.generate_square_subsequent_mask(4)
padding = torch.arange(4) >= torch.tensor([[4], [3], [2], [4]])


def translate(source, prefix):
    masks = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding, "tgt_mask": causal}
    return out(transformer(embed(source), embed(prefix), **masks))


for source in torch.randint(1, 10, (6, 4, 4)):
    transformer.eval()
    with torch.no_grad():
        logits = translate(source, F.pad(source[:, :-1], (1, 0)))
    print(f"confidence {logits.softmax(-1).amax(-1).double().mean():.12f}")
    transformer.train()
    prefix = torch.where(torch.rand(4, 4) < 0.3, logits.argmax(-1), source)
    loss = F.cross_entropy(translate(source, F.pad(prefix[:, :-1], (1, 0))).mT, source)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
