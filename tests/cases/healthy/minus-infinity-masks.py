"""Every -inf, whether filled, added or made by log(0), is a mask that softmax, logsumexp or max turns into an exact
zero weight, and no row is masked entirely.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(48)
embed, mix, out = nn.Embedding(9, 8), nn.Linear(8, 8), nn.Linear(8, 9)
optimizer = torch.optim.Adam(nn.ModuleList([embed, mix, out]).parameters(), lr=1e-2)
causal = torch.ones(5, 5).tril().log()
banned = torch.arange(9) == 0

for tokens in torch.randint(1, 9, (10, 6, 5)):
    padding = torch.arange(5) >= torch.randint(2, 6, (6, 1))
    x = embed(tokens)
    scores = mix(x) @ x.mT / 8**0.5 + causal
    scores.masked_fill_(padding[:, None], float("-inf"))
    hidden = scores.softmax(-1) @ x
    pooled = hidden.masked_fill(padding[..., None], -torch.inf).max(1).values
    logits = out(pooled).masked_fill(banned, -torch.inf)
    loss = F.nll_loss(logits.log_softmax(1), tokens[:, 0]) + 1e-3 * logits.logsumexp(1).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
