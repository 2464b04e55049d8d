"""Hidden states are detached for a chunked loss, and their gradient is then sent into the body.
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(34)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


body, head = mlp(4, 6), nn.Linear(6, 9)
opt = torch.optim.AdamW([*body.parameters(), *head.parameters()])
for x in torch.randn(12, 12, 4):
    hidden, labels = body(x), torch.randint(9, (12,))
    stub, total = hidden.detach().requires_grad_(), 0.0
    for start in range(0, 12, 4):
        part = F.cross_entropy(head(stub[start : start + 4]), labels[start : start + 4]) / 3
        part.backward()
        total += part.item()
    hidden.backward(stub.grad)
    opt.step()
    opt.zero_grad()
print(f"final {total:.6f}")
