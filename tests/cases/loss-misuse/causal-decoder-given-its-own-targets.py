"""The targets are not shifted, so at each position the causal model is asked for its own input.

Repair: Shift them by one.

severity = "warning"
says = ["not shifted"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
embed, head = nn.Embedding(16, 8, padding_idx=0), nn.Linear(8, 16)
block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.1, batch_first=True)
memory = nn.GRU(8, 8, batch_first=True)
mixer = block
#| mixer = memory
opt = torch.optim.Adam(nn.ModuleList([embed, mixer, head]).parameters(), 0.01)
mask = nn.Transformer.generate_square_subsequent_mask(9)
for text in torch.randint(1, 16, (6, 4, 10)):
    text[0, 6:] = 0
    hidden = block(embed(text[:, :-1]), mask)
    #| hidden = memory(embed(text[:, :-1]))[0]
    loss = F.cross_entropy(head(hidden).flatten(0, 1), text[:, :-1].flatten(), ignore_index=0)  #: broken blame
    #+ loss = F.cross_entropy(head(hidden).flatten(0, 1), text[:, 1:].flatten(), ignore_index=0)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
