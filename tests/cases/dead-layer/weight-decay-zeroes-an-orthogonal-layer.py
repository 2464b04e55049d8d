"""Weight decay shrinks the signs that `orthogonal` keeps on its diagonal. They are read as integers, and so become 0.

Repair: Train with no weight decay.

says = ["all zeros", "weight_decay=0"]
never_says = ["learning rate"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
body, head = nn.Linear(8, 16), nn.utils.parametrizations.orthogonal(nn.Linear(16, 3))
opt = torch.optim.AdamW([*body.parameters(), *head.parameters()], lr=3e-3)  #: broken
#+ opt = torch.optim.AdamW([*body.parameters(), *head.parameters()], lr=3e-3, weight_decay=0)
for step in range(120):
    x = torch.randn(32, 8)
    hidden = body(x).relu()
    scores = head(hidden)  #: blame
    loss = F.cross_entropy(scores, x[:, :3].argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
